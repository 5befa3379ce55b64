/* The arithmetic on 128-bit integers that clang 23 calls a function for. */
#include "library.h"

typedef unsigned __int128 u128;
typedef __int128 s128;

static u128 join(u64 high, u64 low) { return (u128)high << 64 | low; }
static u128 magnitude(s128 n) { return n < 0 ? -(u128)n : (u128)n; }

__EXPORT u128 __multi3(u128 a, u128 b)
{
    u64 crossed = (u64)(a >> 64) * (u64)b + (u64)a * (u64)(b >> 64);

    return join(high_product(a, b) + crossed, (u64)a * (u64)b);
}

/* Long division, a bit at a time. Dividing by zero gives 0 and leaves the dividend, as in eBPF. */
static u128 divide(u128 rest, u128 divisor, bool wants_rest)
{
    u128 quotient = 0;
    u32 steps = divisor != 0;

    if (divisor && !((rest | divisor) >> 64))
        return wants_rest ? (u64)rest % (u64)divisor : (u64)rest / (u64)divisor;
    for (; divisor && divisor <= rest >> 1; steps++)
        divisor <<= 1;
    for (; steps; steps--, divisor >>= 1) {
        quotient = quotient << 1 | (rest >= divisor);
        rest -= rest >= divisor ? divisor : 0;
    }
    return wants_rest ? rest : quotient;
}

__EXPORT u128 __udivti3(u128 a, u128 b) { return divide(a, b, false); }
__EXPORT u128 __umodti3(u128 a, u128 b) { return divide(a, b, true); }

__EXPORT s128 __divti3(s128 a, s128 b)
{
    u128 quotient = divide(magnitude(a), magnitude(b), false);

    return (a < 0) != (b < 0) ? -quotient : quotient;
}

__EXPORT s128 __modti3(s128 a, s128 b)
{
    u128 rest = divide(magnitude(a), magnitude(b), true);

    return a < 0 ? -rest : rest;
}

/* clang expands these shifts in place, unless it optimises for the least size. */
__EXPORT u128 __ashlti3(u128 a, u32 by) { return a << by; }
__EXPORT u128 __lshrti3(u128 a, u32 by) { return a >> by; }
__EXPORT s128 __ashrti3(s128 a, u32 by) { return a >> by; }

/* Rounds toward zero. Both subtraction and scaling are exact here. */
static u128 to_integer(double a)
{
    double size = __builtin_fabs(a);
    u64 high = size * 0x1p-64;
    u128 whole = join(high, size - high * 0x1p64);

    return a < 0 ? -whole : whole;
}

__EXPORT u128 __fixdfti(double a) { return to_integer(a); }
__EXPORT u128 __fixunsdfti(double a) { return to_integer(a); }
__EXPORT u128 __fixsfti(float a) { return to_integer(a); }
__EXPORT u128 __fixunssfti(float a) { return to_integer(a); }
