/* IEEE 754 arithmetic in integers, under the names that clang 23 calls. It rounds to the nearest, with
 * ties to even, and has no exceptions. Each float is passed as its bits.
 *
 * A `float` is computed as a `double` and rounded again. That changes no result of + - * /, since a
 * `double` has more than twice the precision. */
#include "library.h"

#define SIGN (1ULL << 63)
#define FRACTION ((1ULL << FRACTION_BITS) - 1)
#define INF (0x7ffULL << FRACTION_BITS)
#define QUIET (1ULL << (FRACTION_BITS - 1))
#define NAN (INF | QUIET)

/* A format, as the bits of its fraction. */
enum format { SINGLE = 23, DOUBLE = FRACTION_BITS };

static bool is_nan(u64 a) { return (a & ~SIGN) > INF; }
static bool is_inf(u64 a) { return (a & ~SIGN) == INF; }
static bool is_zero(u64 a) { return (a & ~SIGN) == 0; }

/* A finite `double` is `significand_of(a) * 2^exponent_of(a)`, apart from its sign. */
static u64 significand_of(u64 a) { return (a & FRACTION) | (a & INF ? 1ULL << FRACTION_BITS : 0); }
static s64 exponent_of(u64 a) { return (a & INF ? (a & INF) >> FRACTION_BITS : 1) - 1075; }

/* Shifts right, and sets the lowest bit if any that is lost was set. That is all that rounding needs. */
static u64 shift_sticky(u64 bits, u64 by)
{
    return by == 0 ? bits : by < 64 ? bits >> by | (bits << (64 - by) != 0) : bits != 0;
}

/* The number nearest to `significand * 2^exponent`. */
static inline u64 rounded(enum format format, bool is_negative, u64 significand, s64 exponent)
{
    u64 sign = (u64)is_negative << (format == DOUBLE ? 63 : 31), kept;
    s64 bias = format == DOUBLE ? 1023 : 127, biased;
    u32 zeros;

    if (!significand)
        return sign;
    zeros = __builtin_clzll(significand);
    biased = exponent + 63 - zeros + bias;
    if (biased > 2 * bias)
        return sign | (2 * bias + 1) << format;
    /* Two bits stay under the last place. A subnormal number has fewer above it. */
    kept = shift_sticky(significand << zeros, 61 - format + (biased < 1 ? 1 - biased : 0));
    kept = (kept + 1 + (kept >> 2 & 1)) >> 2;
    /* The leading bit adds one to the exponent, and so does a carry out of the fraction. */
    return sign | (((biased < 1 ? 0 : biased - 1) << format) + kept);
}

static u64 to_double(bool is_negative, u64 significand, s64 exponent)
{
    return rounded(DOUBLE, is_negative, significand, exponent);
}

static u32 to_single(bool is_negative, u64 significand, s64 exponent)
{
    return rounded(SINGLE, is_negative, significand, exponent);
}

static u64 widen(u32 a)
{
    u64 biased = a >> SINGLE & 0xff, fraction = a & ((1 << SINGLE) - 1), sign = (u64)(a >> 31) << 63;

    if (biased == 0)
        return to_double(sign, fraction, -149);
    if (biased == 0xff)
        return sign | INF | (fraction ? QUIET | fraction << (DOUBLE - SINGLE) : 0);
    return sign | (biased + 1023 - 127) << DOUBLE | fraction << (DOUBLE - SINGLE);
}

static u32 narrow(u64 a)
{
    if (is_nan(a))
        return (a >> 63) << 31 | 0x7fc00000 | (a & FRACTION) >> (DOUBLE - SINGLE);
    return to_single(a & SIGN, significand_of(a), exponent_of(a));
}

static u64 add(u64 a, u64 b)
{
    /* Room under the significands, so that the sticky bit stays under the place of rounding. */
    enum { GUARD_BITS = 9 };
    u64 large = (a & ~SIGN) < (b & ~SIGN) ? b : a, small = large ^ a ^ b, sum, aligned;
    bool subtracts = (a ^ b) & SIGN;

    if (is_nan(a) || is_nan(b))
        return (is_nan(a) ? a : b) | QUIET;
    if (is_inf(large))
        return is_inf(small) && subtracts ? NAN : large;
    sum = significand_of(large) << GUARD_BITS;
    aligned = significand_of(small) << GUARD_BITS;
    aligned = shift_sticky(aligned, exponent_of(large) - exponent_of(small));
    sum = subtracts ? sum - aligned : sum + aligned;
    return sum ? to_double(large & SIGN, sum, exponent_of(large) - GUARD_BITS) : a & b & SIGN;
}

static u64 subtract(u64 a, u64 b)
{
    return add(a, is_nan(b) ? b : b ^ SIGN);
}

/* The number nearest to `(high * 2^64 + low) * 2^exponent`. */
static inline u64 rounded_wide(enum format format, bool is_negative, u64 high, u64 low, s64 exponent)
{
    u32 by = high ? 64 - __builtin_clzll(high) : 0;
    u64 significand = (high ? high << (64 - by) : 0) | shift_sticky(low, by);

    return format == DOUBLE ? to_double(is_negative, significand, exponent + by)
                            : to_single(is_negative, significand, exponent + by);
}

static u64 multiply(u64 a, u64 b)
{
    u64 sign = (a ^ b) & SIGN, x = significand_of(a), y = significand_of(b);

    if (is_nan(a) || is_nan(b))
        return (is_nan(a) ? a : b) | QUIET;
    if (is_inf(a) || is_inf(b))
        return is_zero(a) || is_zero(b) ? NAN : sign | INF;
    return rounded_wide(DOUBLE, sign, high_product(x, y), x * y, exponent_of(a) + exponent_of(b));
}

static u64 divide(u64 a, u64 b)
{
    /* What each step of the long division adds to the quotient: a remainder has 53 bits. */
    enum { STEP_BITS = 11, STEPS = 5 };
    u64 sign = (a ^ b) & SIGN, rest = significand_of(a), divisor = significand_of(b), quotient = 0;
    s64 exponent = exponent_of(a) - exponent_of(b);

    if (is_nan(a) || is_nan(b))
        return (is_nan(a) ? a : b) | QUIET;
    if (is_inf(a) || is_zero(b))
        return (is_inf(a) && is_inf(b)) || is_zero(a) ? NAN : sign | INF;
    if (is_inf(b) || is_zero(a))
        return sign;
    for (; !(rest >> FRACTION_BITS); rest <<= 1)
        exponent--;
    for (; !(divisor >> FRACTION_BITS); divisor <<= 1)
        exponent++;
    for (u32 step = 0; step < STEPS; step++) {
        rest <<= STEP_BITS;
        quotient = (quotient << STEP_BITS) + rest / divisor;
        rest %= divisor;
    }
    return to_double(sign, quotient << 1 | (rest != 0), exponent - STEPS * STEP_BITS - 1);
}

/* -1, 0 or 1, or `unordered` if either is a NaN. */
static long compare(u64 a, u64 b, long unordered)
{
    s64 x = a & SIGN ? -(a & ~SIGN) : a, y = b & SIGN ? -(b & ~SIGN) : b;

    return is_nan(a) || is_nan(b) ? unordered : (x > y) - (x < y);
}

/* Rounds toward zero. C leaves the result undefined if it does not fit. */
static u64 to_integer(u64 a)
{
    s64 exponent = exponent_of(a);
    u64 size = exponent < 0 ? significand_of(a) >> (-exponent & 63) : significand_of(a) << (exponent & 63);

    return exponent <= -64 ? 0 : a & SIGN ? -size : size;
}

static u64 magnitude(s64 n) { return n < 0 ? -(u64)n : (u64)n; }

__EXPORT u64 __adddf3(u64 a, u64 b) { return add(a, b); }
__EXPORT u64 __subdf3(u64 a, u64 b) { return subtract(a, b); }
__EXPORT u64 __muldf3(u64 a, u64 b) { return multiply(a, b); }
__EXPORT u64 __divdf3(u64 a, u64 b) { return divide(a, b); }
__EXPORT u32 __addsf3(u32 a, u32 b) { return narrow(add(widen(a), widen(b))); }
__EXPORT u32 __subsf3(u32 a, u32 b) { return narrow(subtract(widen(a), widen(b))); }
__EXPORT u32 __mulsf3(u32 a, u32 b) { return narrow(multiply(widen(a), widen(b))); }
__EXPORT u32 __divsf3(u32 a, u32 b) { return narrow(divide(widen(a), widen(b))); }

/* The caller compares each result with 0 as the name says, which a NaN must fail, but for `ne`. */
__EXPORT long __eqdf2(u64 a, u64 b) { return compare(a, b, 1); }
__EXPORT long __nedf2(u64 a, u64 b) { return compare(a, b, 1); }
__EXPORT long __ltdf2(u64 a, u64 b) { return compare(a, b, 1); }
__EXPORT long __ledf2(u64 a, u64 b) { return compare(a, b, 1); }
__EXPORT long __gtdf2(u64 a, u64 b) { return compare(a, b, -1); }
__EXPORT long __gedf2(u64 a, u64 b) { return compare(a, b, -1); }
__EXPORT long __unorddf2(u64 a, u64 b) { return is_nan(a) || is_nan(b); }
__EXPORT long __eqsf2(u32 a, u32 b) { return compare(widen(a), widen(b), 1); }
__EXPORT long __nesf2(u32 a, u32 b) { return compare(widen(a), widen(b), 1); }
__EXPORT long __ltsf2(u32 a, u32 b) { return compare(widen(a), widen(b), 1); }
__EXPORT long __lesf2(u32 a, u32 b) { return compare(widen(a), widen(b), 1); }
__EXPORT long __gtsf2(u32 a, u32 b) { return compare(widen(a), widen(b), -1); }
__EXPORT long __gesf2(u32 a, u32 b) { return compare(widen(a), widen(b), -1); }
__EXPORT long __unordsf2(u32 a, u32 b) { return is_nan(widen(a)) || is_nan(widen(b)); }

__EXPORT u64 __extendsfdf2(u32 a) { return widen(a); }
__EXPORT u32 __truncdfsf2(u64 a) { return narrow(a); }

__EXPORT u64 __fixdfsi(u64 a) { return to_integer(a); }
__EXPORT u64 __fixdfdi(u64 a) { return to_integer(a); }
__EXPORT u64 __fixunsdfsi(u64 a) { return to_integer(a); }
__EXPORT u64 __fixunsdfdi(u64 a) { return to_integer(a); }
__EXPORT u64 __fixsfsi(u32 a) { return to_integer(widen(a)); }
__EXPORT u64 __fixsfdi(u32 a) { return to_integer(widen(a)); }
__EXPORT u64 __fixunssfsi(u32 a) { return to_integer(widen(a)); }
__EXPORT u64 __fixunssfdi(u32 a) { return to_integer(widen(a)); }

__EXPORT u64 __floatsidf(s32 n) { return to_double(n < 0, magnitude(n), 0); }
__EXPORT u64 __floatdidf(s64 n) { return to_double(n < 0, magnitude(n), 0); }
__EXPORT u64 __floatunsidf(u32 n) { return to_double(false, n, 0); }
__EXPORT u64 __floatundidf(u64 n) { return to_double(false, n, 0); }
__EXPORT u32 __floatsisf(s32 n) { return to_single(n < 0, magnitude(n), 0); }
__EXPORT u32 __floatdisf(s64 n) { return to_single(n < 0, magnitude(n), 0); }
__EXPORT u32 __floatunsisf(u32 n) { return to_single(false, n, 0); }
__EXPORT u32 __floatundisf(u64 n) { return to_single(false, n, 0); }

/* A 128-bit integer comes as its two halves. `int128.c` has the conversions to one. */
static inline u64 from_signed_wide(enum format format, u64 low, u64 high)
{
    return high & SIGN ? rounded_wide(format, true, ~high + !low, -low, 0)
                       : rounded_wide(format, false, high, low, 0);
}

__EXPORT u64 __floattidf(u64 low, u64 high) { return from_signed_wide(DOUBLE, low, high); }
__EXPORT u32 __floattisf(u64 low, u64 high) { return from_signed_wide(SINGLE, low, high); }
__EXPORT u64 __floatuntidf(u64 low, u64 high) { return rounded_wide(DOUBLE, false, high, low, 0); }
__EXPORT u32 __floatuntisf(u64 low, u64 high) { return rounded_wide(SINGLE, false, high, low, 0); }
