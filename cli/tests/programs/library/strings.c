/* <string.h> and <ctype.h>, on every pair of a few strings. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

static const char *const words[] = { "", "a", "ab", "AB", "aab", "b,a;;b,", ",;", "\xff", "[", "{" };

static int sign(int order) { return (order > 0) - (order < 0); }
static long place(const char *found, const char *in) { return found ? found - in : -1; }

static void show_pair(const char *a, const char *b)
{
    char copy[24], *rest;

    printf("%d %d %d %d ", sign(strcmp(a, b)), sign(strncmp(a, b, 2)), sign(strcasecmp(a, b)),
           sign(strncasecmp(a, b, 1)));
    printf("%ld %ld %zu %zu ", place(strstr(a, b), a), place(strpbrk(a, b), a), strspn(a, b), strcspn(a, b));
    printf("%ld %ld %ld ", place(strchr(a, *b), a), place(strrchr(a, *b), a), place(memchr(a, *b, strlen(a)), a));
    printf("%s ", strncat(strcat(strcpy(copy, a), b), a, 2));
    memset(copy, '#', 8);
    fwrite(strncpy(copy, a, strnlen(b, 5)), 1, 8, stdout);
    for (char *token = strtok(strdup(a), b); token; token = strtok(NULL, b))
        printf("<%s>", token);
    printf(" %d\n", strtok_r(strndup(a, 1), b, &rest) != NULL);
}

int main(void)
{
    static int (*const classes[])(int) = { isalnum, isalpha, isblank, iscntrl, isdigit, isgraph,
                                           islower, isprint, ispunct, isspace, isupper, isxdigit };

    for (unsigned a = 0; a < sizeof words / sizeof *words; a++)
        for (unsigned b = 0; b < sizeof words / sizeof *words; b++)
            show_pair(words[a], words[b]);
    for (int c = EOF; c < 256; c++) {
        unsigned set = 0;

        for (unsigned i = 0; i < sizeof classes / sizeof *classes; i++)
            set = set << 1 | !!classes[i](c);
        printf("%x %d %d\n", set, tolower(c), toupper(c));
    }
    return 0;
}
