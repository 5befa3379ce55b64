/* `strtol` and its kin, with their ends and their errors. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const texts[] = {
    "", " \t\n12x", "+7", "-0", "- 1", "0x", "0xg", "0X1f", "-0x1F", "017", "08", "zZ", "4294967297",
    "9223372036854775807", "9223372036854775808", "-9223372036854775808", "-9223372036854775809",
    "18446744073709551615", "18446744073709551616", "-18446744073709551615", "99999999999999999999999 1",
};

int main(void)
{
    static const int bases[] = { 0, 2, 8, 10, 16, 36 };

    for (unsigned i = 0; i < sizeof texts / sizeof *texts; i++) {
        for (unsigned j = 0; j < sizeof bases / sizeof *bases; j++) {
            char *end;
            long with_sign = (errno = 0, strtol(texts[i], &end, bases[j]));
            unsigned long long without;

            printf("%ld %d %d, ", with_sign, (int)(end - texts[i]), errno);
            without = (errno = 0, strtoull(texts[i], &end, bases[j]));
            printf("%llu %d %d; ", without, (int)(end - texts[i]), errno);
        }
        printf("%d %lld\n", atoi(texts[i]), atoll(texts[i]));
    }
    strtoul("1", NULL, 37);
    perror("base 37");
    printf("%s %d %ld %lld\n", strerror(ERANGE), abs(-3), labs(4), llabs(-5));
    for (int number = 0; number <= 40; number++)
        puts(strerror(number));
    exit(-2);
}
