/* The part of <math.h> whose results are exact, and so the same in every library.
 * The system's header declares them, and clang 23 calls them for its built-in functions too. */
#include <errno.h>

#include "library.h"

#define ONE (1ULL << FRACTION_BITS)

static u64 bits_of(double x) { return __builtin_bit_cast(u64, x); }
static double magnitude(double x) { return __builtin_fabs(x); }

/* Takes a finite number that is not zero apart: its magnitude is the result times 2^`*exponent`, and the
 * result has exactly 53 bits. */
static u64 split(double x, int *exponent)
{
    u64 biased = bits_of(magnitude(x)) >> FRACTION_BITS, significand = bits_of(x) % ONE | (biased ? ONE : 0);

    for (*exponent = (biased ? biased : 1) - 1075; significand < ONE; significand <<= 1)
        --*exponent;
    return significand;
}

static double power_of_two(long n)
{
    return __builtin_bit_cast(double, (u64)(n + 1023) << FRACTION_BITS);
}

static bool is_ordinary(double x) { return x != 0 && __builtin_isfinite(x); }

static double outside_domain(void)
{
    errno = EDOM;
    return __builtin_nan("");
}

/* Gives `scaled`, which is `x` times a power of two, and notes an overflow or an underflow. */
static double checked(double x, double scaled)
{
    if (is_ordinary(x) && !is_ordinary(scaled))
        errno = ERANGE;
    return scaled;
}

__EXPORT double frexp(double x, int *exponent)
{
    double fraction;

    *exponent = 0;
    if (!is_ordinary(x))
        return x;
    fraction = split(x, exponent) * 0x1p-53;
    *exponent += 53;
    return __builtin_copysign(fraction, x);
}

__EXPORT double ldexp(double x, int by)
{
    int own;
    double fraction = frexp(x, &own);
    long total = (long)own + by;

    /* The first product is exact, so that a subnormal result is rounded only once. */
    total = total < -2000 ? -2000 : total > 2000 ? 2000 : total;
    return checked(x, fraction * power_of_two(total / 2) * power_of_two(total - total / 2));
}

__EXPORT double trunc(double x) { return magnitude(x) < 0x1p52 ? __builtin_copysign((long)x, x) : x; }
__EXPORT double floor(double x) { return trunc(x) > x ? trunc(x) - 1 : trunc(x); }
__EXPORT double ceil(double x) { return -floor(-x); }
__EXPORT double fabs(double x) { return magnitude(x); }
__EXPORT double copysign(double x, double sign) { return __builtin_copysign(x, sign); }
__EXPORT double fmin(double x, double y) { return y < x || x != x ? y : x; }
__EXPORT double fmax(double x, double y) { return y > x || x != x ? y : x; }

__EXPORT double round(double x)
{
    return magnitude(x - trunc(x)) >= 0.5 ? trunc(x) + __builtin_copysign(1, x) : trunc(x);
}

__EXPORT double fmod(double x, double y)
{
    int x_exponent, y_exponent;
    u64 rest, divisor;

    if (x != x || y != y)
        return x + y;
    if (__builtin_isinf(x) || y == 0)
        return outside_domain();
    if (magnitude(x) < magnitude(y))
        return x;
    rest = split(x, &x_exponent), divisor = split(y, &y_exponent);
    for (rest %= divisor; x_exponent > y_exponent; x_exponent--)
        rest = (rest << 1) % divisor;
    return __builtin_copysign(ldexp(rest, y_exponent), x);
}

/* Finds the root a bit at a time, each from two more bits of the number. */
__EXPORT double sqrt(double x)
{
    enum { ROOT_BITS = 55 };
    u64 unread, root = 0, rest = 0;
    int exponent, shift;

    if (x < 0)
        return outside_domain();
    if (!is_ordinary(x))
        return x;
    /* The number starts in the top two bits, and has an even exponent. */
    unread = split(x, &exponent), shift = 10 + (exponent & 1);
    unread <<= shift, exponent -= shift;
    for (int bit = 0; bit < ROOT_BITS; bit++, unread <<= 2) {
        u64 trial = root << 2 | 1;

        rest = rest << 2 | unread >> 62;
        root = root << 1 | (rest >= trial);
        rest -= rest >= trial ? trial : 0;
    }
    /* The conversion rounds, and the lowest bit tells it whether anything was left. */
    return (root | (rest != 0)) * power_of_two(exponent / 2 + 32 - ROOT_BITS);
}

__EXPORT float frexpf(float x, int *exponent) { return frexp(x, exponent); }
__EXPORT float ldexpf(float x, int by) { return checked(x, (float)ldexp(x, by)); }
__EXPORT float truncf(float x) { return trunc(x); }
__EXPORT float floorf(float x) { return floor(x); }
__EXPORT float ceilf(float x) { return ceil(x); }
__EXPORT float roundf(float x) { return round(x); }
__EXPORT float fabsf(float x) { return __builtin_fabsf(x); }
__EXPORT float copysignf(float x, float sign) { return __builtin_copysignf(x, sign); }
__EXPORT float fminf(float x, float y) { return fmin(x, y); }
__EXPORT float fmaxf(float x, float y) { return fmax(x, y); }
__EXPORT float fmodf(float x, float y) { return fmod(x, y); }
__EXPORT float sqrtf(float x) { return sqrt(x); }
