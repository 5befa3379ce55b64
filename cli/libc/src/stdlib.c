#include <errno.h>
#include <stdlib.h>

#include "library.h"

/* 36 or more for what is no digit in any base. */
static u32 digit_value(u8 c)
{
    if ((u8)(c - '0') < 10)
        return c - '0';
    return (u8)((c | 0x20) - 'a') < 26 ? (c | 0x20) - 'a' + 10 : 36;
}

static u64 parse(const char *text, char **end, u32 base, bool is_signed)
{
    const char *at = text, *digits;
    bool is_negative, overflows = false;
    u64 value = 0, most;

    if (end)
        *end = (char *)text;
    if (base == 1 || base > 36) {
        errno = EINVAL;
        return 0;
    }
    while (*at == ' ' || (*at >= '\t' && *at <= '\r'))
        at++;
    is_negative = *at == '-';
    at += is_negative || *at == '+';
    if ((base == 0 || base == 16) && at[0] == '0' && (at[1] | 0x20) == 'x' && digit_value(at[2]) < 16)
        at += 2, base = 16;
    else if (base == 0)
        base = *at == '0' ? 8 : 10;

    most = is_signed ? (~0ULL >> 1) + is_negative : ~0ULL;
    for (digits = at; digit_value(*at) < base; at++) {
        overflows |= value > (most - digit_value(*at)) / base;
        value = value * base + digit_value(*at);
    }
    if (end && at != digits)
        *end = (char *)at;
    if (overflows) {
        errno = ERANGE;
        return most;
    }
    return is_negative ? -value : value;
}

__EXPORT long strtol(const char *s, char **end, int base) { return parse(s, end, base, true); }
__EXPORT long long strtoll(const char *s, char **end, int base) { return parse(s, end, base, true); }
__EXPORT long strtoimax(const char *s, char **end, int base) { return parse(s, end, base, true); }
__EXPORT size_t strtoul(const char *s, char **end, int base) { return parse(s, end, base, false); }
__EXPORT u64 strtoull(const char *s, char **end, int base) { return parse(s, end, base, false); }
__EXPORT size_t strtoumax(const char *s, char **end, int base) { return parse(s, end, base, false); }
__EXPORT int atoi(const char *s) { return parse(s, NULL, 10, true); }
__EXPORT long atol(const char *s) { return parse(s, NULL, 10, true); }
__EXPORT long long atoll(const char *s) { return parse(s, NULL, 10, true); }

__EXPORT int abs(int n) { return n < 0 ? -(u32)n : (u32)n; }
__EXPORT long labs(long n) { return n < 0 ? -(u64)n : (u64)n; }
__EXPORT long long llabs(long long n) { return n < 0 ? -(u64)n : (u64)n; }

static u64 seed = 1;

__EXPORT void srand(unsigned start)
{
    seed = start;
}

/* The high bits of a linear congruential generator, with the constants of Knuth's MMIX. */
__EXPORT int rand(void)
{
    seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return seed >> 33;
}

__EXPORT char *getenv(const char *name)
{
    (void)name;
    return NULL;
}
