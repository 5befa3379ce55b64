/* Prints a `double` exactly, from its bits and with integers alone. Ties round to even. */
#include "format.h"

/* The digits of 2^53 * 5^1074, and one for a carry. */
#define MAX_DIGITS 768

/* A number whose digit `i` stands for 10^(i + scale). Zero has no digits. */
struct decimal {
    u8 *digits;
    s64 len, scale;
};

static u32 digit_at(const struct decimal *number, s64 power)
{
    u64 at = power - number->scale;

    return at < (u64)number->len ? number->digits[at] : 0;
}

/* The power of ten of the first digit. */
static s64 decimal_exponent(const struct decimal *number)
{
    return number->len ? number->len - 1 + number->scale : 0;
}

/* Multiplies by a factor below 2^32, and adds `carry`. */
static void multiply_add(struct decimal *number, u64 factor, u64 carry)
{
    for (s64 i = 0; i < number->len; i++) {
        carry += number->digits[i] * factor;
        number->digits[i] = carry % 10;
        carry /= 10;
    }
    for (; carry; carry /= 10)
        number->digits[number->len++] = carry % 10;
}

/* Makes `significand * 2^exponent`. To halve is to multiply by 5 and move the point. */
static void from_binary(struct decimal *number, u64 significand, s64 exponent)
{
    *number = (struct decimal){ gc_alloc(MAX_DIGITS), 0, exponent < 0 ? exponent : 0 };
    multiply_add(number, 1, significand);
    for (u64 left = exponent < 0 ? -exponent : exponent; left;) {
        u64 factor = 1;

        for (; left && factor < 1 << 29; left--)
            factor *= exponent < 0 ? 5 : 2;
        multiply_add(number, factor, 0);
    }
}

/* The power of ten of the last digit that is not zero, but at most `most`. */
static s64 last_power(const struct decimal *number, s64 most)
{
    for (s64 i = 0; i < number->len && i + number->scale < most; i++)
        if (number->digits[i])
            return i + number->scale;
    return most;
}

/* Rounds to a multiple of 10^power. */
static void round_to(struct decimal *number, s64 power)
{
    s64 dropped = power - number->scale;
    u32 next = digit_at(number, power - 1);
    bool is_tie = next == 5 && last_power(number, power) == power - 1;
    bool goes_up = is_tie ? digit_at(number, power) & 1 : next >= 5;

    if (dropped <= 0)
        return;
    dropped = dropped < number->len ? dropped : number->len;
    number->len -= dropped, number->scale = power;
    memmove(number->digits, number->digits + dropped, number->len);
    multiply_add(number, 1, goes_up);
}

/* Writes an exponent such as "e+05" into `text`, and gives its length. */
static size_t spell_exponent(char *text, char letter, s64 exponent, size_t least)
{
    u64 size = exponent < 0 ? -exponent : exponent;
    size_t digits = size >= 1000 ? 4 : size >= 100 ? 3 : size >= 10 ? 2 : least;

    text[0] = letter, text[1] = exponent < 0 ? '-' : '+';
    for (size_t i = digits; i; i--, size /= 10)
        text[1 + i] = '0' + size % 10;
    return 2 + digits;
}

static void put_decimal(struct sink *sink, const struct conversion *how, const char *prefix,
                        struct decimal *number)
{
    char style = how->letter | 0x20, exponent[6];
    s64 places = how->has_precision ? how->precision : 6, first, unit = 0;
    size_t exponent_len = 0, padding;
    bool trims = style == 'g' && !how->is_alternative, has_point;

    if (style == 'g') {
        s64 significant = places ? places : 1;

        round_to(number, decimal_exponent(number) - (significant - 1));
        style = decimal_exponent(number) < -4 || decimal_exponent(number) >= significant ? 'e' : 'f';
        places = significant - 1 - (style == 'f' ? decimal_exponent(number) : 0);
    }
    round_to(number, (style == 'e' ? decimal_exponent(number) : 0) - places);
    if (style == 'e') {
        unit = decimal_exponent(number);
        exponent_len = spell_exponent(exponent, 'E' | (how->letter & 0x20), unit, 2);
    }
    if (trims)
        places = unit - last_power(number, unit);
    first = decimal_exponent(number) > unit ? decimal_exponent(number) : unit;
    has_point = places || how->is_alternative;

    padding = __format_open(sink, how, prefix, first - unit + 1 + has_point + places + exponent_len);
    for (s64 power = first; power >= unit - places; power--) {
        put(sink, '0' + digit_at(number, power));
        if (power == unit && has_point)
            put(sink, '.');
    }
    for (size_t i = 0; i < exponent_len; i++)
        put(sink, exponent[i]);
    format_close(sink, padding);
}

/* The point of `significand` is above its 13 lowest hex digits. */
static void put_hex(struct sink *sink, const struct conversion *how, const char *prefix,
                    u64 significand, s64 power)
{
    char lower = how->letter & 0x20, exponent[6];
    size_t places = how->has_precision ? how->precision : 13, padding;
    size_t exponent_len = spell_exponent(exponent, 'P' | lower, significand ? power : 0, 1);
    bool has_point;

    while (!how->has_precision && places && !(significand >> (FRACTION_BITS - 4 * places) & 15))
        places--;
    if (places < 13) {
        u32 dropped = FRACTION_BITS - 4 * places;

        significand += (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1);
    }
    has_point = places || how->is_alternative;

    padding = __format_open(sink, how, prefix, 1 + has_point + places + exponent_len);
    for (size_t i = 0; i <= places; i++) {
        u32 digit = i <= 13 ? significand >> (FRACTION_BITS - 4 * i) & 15 : 0;

        put(sink, digit < 10 ? '0' + digit : ('A' | lower) + digit - 10);
        if (i == 0 && has_point)
            put(sink, '.');
    }
    for (size_t i = 0; i < exponent_len; i++)
        put(sink, exponent[i]);
    format_close(sink, padding);
}

__EXPORT void __format_float(struct sink *sink, struct conversion *how, u64 bits)
{
    char lower = how->letter & 0x20, prefix[4] = { bits >> 63 ? '-' : how->sign };
    u64 biased = bits >> FRACTION_BITS & 0x7ff, fraction = bits & ((1ULL << FRACTION_BITS) - 1);
    u64 significand = biased ? fraction | 1ULL << FRACTION_BITS : fraction;
    s64 power = (biased ? biased : 1) - 1023;

    if (biased == 0x7ff) {
        size_t padding;

        how->pads_with_zeros = false;
        padding = __format_open(sink, how, prefix, 3);
        for (const char *c = fraction ? "NAN" : "INF"; *c; c++)
            put(sink, *c | lower);
        format_close(sink, padding);
    } else if ((how->letter | 0x20) == 'a') {
        char *base = prefix + (prefix[0] != 0);

        base[0] = '0', base[1] = 'X' | lower;
        put_hex(sink, how, prefix, significand, power);
    } else {
        struct decimal number;

        from_binary(&number, significand, power - FRACTION_BITS);
        put_decimal(sink, how, prefix, &number);
    }
}
