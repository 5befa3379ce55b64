/* Every conversion under every flag, and the edges of rounding. */
#include <stdio.h>
#include <string.h>

/* A `double` travels as its bits, since an old clang cannot compute one. */
static double from_bits(unsigned long long bits)
{
    union { unsigned long long bits; double value; } it = { bits };

    return it.value;
}

static const char *const flags[] = { "", "-", "+", " ", "#", "0", "-0", "+0#" };
static const char *const sizes[] = { "", "1", "9", ".0", ".1", ".4", "12.7", "30.20" };
static const long integers[] = { 0, 1, -1, 8, 255, -32768, 0x7fffffff, -0x7fffffffffffffff - 1 };
static const unsigned long long floats[] = {
    0, 1ULL << 63, 1, 0x000fffffffffffff, 0x7fefffffffffffff, 0x7ff0000000000000, 0xfff8000000000000,
    0x3fe0000000000000 /* 0.5 */, 0x4004000000000000 /* 2.5 */, 0xbff8000000000000 /* -1.5 */,
    0x3fb999999999999a /* 0.1 */, 0x4023ffffffffffff /* under 10 */, 0x3f1a36e2eb1c432d /* 1e-4 */,
    0x412e848000000000 /* 1e6 */, 0x3fc0000000000000 /* 0.125 */, 0x3ff0800000000000,
};

#define EACH(array) for (unsigned array##_at = 0; array##_at < sizeof array / sizeof *array; array##_at++)
#define THIS(array) array[array##_at]

int main(void)
{
    static const char *const of_integers[] = { "d", "hhi", "hu", "lo", "llx", "X", "zd" };
    static char format[32], text[16];
    unsigned turn = 0;
    int count;

    EACH(flags) EACH(sizes) {
        EACH(of_integers) {
            sprintf(format, "%%%s%s%s|", THIS(flags), THIS(sizes), THIS(of_integers));
            EACH(integers)
                if (++turn % 3 == 0)
                    printf(format, THIS(integers));
        }
        for (const char *letter = "fegaEG"; *letter; letter++) {
            sprintf(format, "%%%s%s%c|", THIS(flags), THIS(sizes), *letter);
            EACH(floats)
                if (++turn % 17 == 0)
                    printf(format, from_bits(THIS(floats)));
        }
        puts(THIS(flags));
    }
    EACH(floats)
        printf("%.0f %.17g %a %e\n", from_bits(THIS(floats)), from_bits(THIS(floats)),
               from_bits(THIS(floats)), from_bits(THIS(floats)));

    printf("[%5s][%-5s][%.2s][%*.*s][%*d][%.*d]\n", "ab", "ab", "abc", 4, 1, "xy", -3, 7, -1, 0);
    printf("%c%3c%-3c%% %p %p %n\n", 'a', 'b', 'c', (void *)0, (void *)0x1234, &count);
    printf("%d %s %ld %c %g %u %hd %s %d %d %d\n", count, "many", -5L, 'x', 0.25f, 7u, (short)-2,
           text, 9, 10, 11);
    fprintf(stderr, "%s%d%d%d%d\n", "stream", 1, 2, 3, 4);
    for (size_t room = 0; room < 7; room++) {
        memset(text, '#', 8);
        count = snprintf(text, room, "%d%s%c%d", 12, "a", 'b', 3);
        printf("%d %.8s\n", count, text);
    }
    printf("%d\n", printf("%300d", 1));
    printf("%2$s %1$*3$d %2$.1s %4$lld\n", 7, "moved", 5, 1LL << 40);
    printf("[%lc][%-4ls][%.2ls][%C][%S][%ls][%qd]\n", L'w', L"id", L"est", L'c', L"s", NULL, 1LL << 40);
    printf("%y and %5y stay, and %d is next\n", 1);
    count = printf("before %ls after", L"\xe9");
    printf(": %d %m\n", count);
    fputs("no newline", stdout);
    fwrite("\0\xff\x1b\n", 2, 2, stdout);
    return fflush(stdout) + putchar(0x141);
}
