/* The product and the quotient of complex numbers, which clang 23 calls a function for.
 *
 * By Annex G of the C standard, a number with an infinite part is infinite even if the other is a NaN.
 * Where the formula loses that, it is applied again to the operands' directions, and scaled. */
#include "library.h"

#define INFINITY __builtin_inf()

static bool is_infinite(double re, double im) { return __builtin_isinf(re) || __builtin_isinf(im); }
static bool is_finite(double re, double im) { return __builtin_isfinite(re) && __builtin_isfinite(im); }
static bool is_lost(double re, double im) { return re != re && im != im; }

/* A part of a number as that of its direction: 0 or 1 if the number is infinite, and never a NaN. */
static double direction(double part, bool of_infinity)
{
    return of_infinity || part != part ? __builtin_copysign(__builtin_isinf(part) ? 1 : 0, part) : part;
}

__EXPORT _Complex double __muldc3(double a, double b, double c, double d)
{
    double re = a * c - b * d, im = a * d + b * c;
    bool left = is_infinite(a, b), right = is_infinite(c, d);

    if (is_lost(re, im) && (left || right)) {
        a = direction(a, left), b = direction(b, left);
        c = direction(c, right), d = direction(d, right);
        re = INFINITY * (a * c - b * d), im = INFINITY * (a * d + b * c);
    }
    return __builtin_complex(re, im);
}

/* Smith's method, which divides by the larger part first so that nothing overflows needlessly. */
__EXPORT _Complex double __divdc3(double a, double b, double c, double d)
{
    bool is_steep = __builtin_fabs(c) < __builtin_fabs(d);
    double ratio = is_steep ? c / d : d / c, scale = is_steep ? c * ratio + d : d * ratio + c;
    double re = (is_steep ? a * ratio + b : b * ratio + a) / scale;
    double im = (is_steep ? b * ratio - a : b - a * ratio) / scale;
    bool left = is_infinite(a, b), right = is_infinite(c, d);

    if (!is_lost(re, im))
        return __builtin_complex(re, im);
    if (c == 0 && d == 0) {
        scale = __builtin_copysign(INFINITY, c);
        re = scale * a, im = scale * b;
    } else if ((left && is_finite(c, d)) || (right && is_finite(a, b))) {
        a = direction(a, left), b = direction(b, left);
        c = direction(c, right), d = direction(d, right);
        scale = left ? INFINITY : 0;
        re = scale * (a * c + b * d), im = scale * (b * c - a * d);
    }
    return __builtin_complex(re, im);
}

__EXPORT _Complex float __mulsc3(float a, float b, float c, float d) { return __muldc3(a, b, c, d); }
__EXPORT _Complex float __divsc3(float a, float b, float c, float d) { return __divdc3(a, b, c, d); }
