/* The `printf` family.
 *
 * clang can call a variadic function for eBPF, but cannot define one. So these are defined with a
 * parameter for each register, and find the rest of their arguments in their caller's call area. */
#define __STILLPOINT_EXPORT_PRINTF
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "format.h"

/* The linker's: word 1 is the sixth argument of the function that calls this. */
const u64 *__stillpoint_call_area(void);

/* The arguments that came in registers, and then those in memory. */
struct arguments {
    const u64 *registers;
    size_t in_registers;
    const u64 *memory;
    size_t taken;
};

/* The argument at `position`, which counts from 1, or for 0 the next one. */
static u64 take(struct arguments *all, size_t position)
{
    size_t at = position ? position - 1 : all->taken++;

    return at < all->in_registers ? all->registers[at] : all->memory[at - all->in_registers];
}

__EXPORT void __format_repeat(struct sink *sink, char c, size_t times)
{
    for (; times && sink->count < sink->room; times--)
        put(sink, c);
    sink->count += times;
}

__EXPORT size_t __format_open(struct sink *sink, const struct conversion *how, const char *prefix,
                              size_t len)
{
    size_t padding;

    for (const char *c = prefix; *c; c++)
        len++;
    padding = how->width > len ? how->width - len : 0;
    if (!how->is_left && !how->pads_with_zeros)
        __format_repeat(sink, ' ', padding);
    while (*prefix)
        put(sink, *prefix++);
    if (!how->is_left && how->pads_with_zeros)
        __format_repeat(sink, '0', padding);
    return how->is_left ? padding : 0;
}

static void put_text(struct sink *sink, struct conversion *how, const char *text, size_t len)
{
    size_t padding;

    how->pads_with_zeros = false;
    padding = __format_open(sink, how, "", len);
    for (size_t i = 0; i < len; i++)
        put(sink, text[i]);
    format_close(sink, padding);
}

static void put_string(struct sink *sink, struct conversion *how, const char *s)
{
    size_t len = 0;

    if (!s)
        s = how->has_precision && how->precision < 6 ? "" : "(null)";
    while ((!how->has_precision || len < how->precision) && s[len])
        len++;
    put_text(sink, how, s, len);
}

/* Gives an error number, or 0. In the "C" locale only ASCII has a narrow form. */
static int put_wide_string(struct sink *sink, struct conversion *how, const u32 *s)
{
    size_t len = 0, padding;

    for (; (!how->has_precision || len < how->precision) && s[len]; len++)
        if (s[len] > 0x7f)
            return EILSEQ;
    how->pads_with_zeros = false;
    padding = __format_open(sink, how, "", len);
    for (size_t i = 0; i < len; i++)
        put(sink, s[i]);
    format_close(sink, padding);
    return 0;
}

/* `value` has `bits` bits, and those above them are junk. */
static void put_integer(struct sink *sink, struct conversion *how, u64 value, u32 bits)
{
    char letter = how->letter, prefix[3] = "", digits[64];
    u32 base = letter == 'o' ? 8 : letter == 'b' ? 2 : (letter | 0x20) == 'x' ? 16 : 10;
    size_t len = 0, zeros, least = how->has_precision ? how->precision : 1, padding;

    value <<= 64 - bits;
    if (letter == 'd' || letter == 'i') {
        prefix[0] = (s64)value < 0 ? '-' : how->sign;
        value = (s64)value < 0 ? -value : value;
    } else if (how->is_alternative && value && (base == 16 || base == 2)) {
        prefix[0] = '0', prefix[1] = letter;
    }
    for (value >>= 64 - bits; value; value /= base) {
        u32 digit = value % base;

        digits[len++ % 64] = digit < 10 ? '0' + digit : (letter == 'X' ? 'A' : 'a') + digit - 10;
    }
    zeros = least > len ? least - len : how->is_alternative && base == 8;

    how->pads_with_zeros &= !how->has_precision;
    padding = __format_open(sink, how, prefix, zeros + len);
    __format_repeat(sink, '0', zeros);
    while (len)
        put(sink, digits[--len % 64]);
    format_close(sink, padding);
}

/* Too many digits stop short of overflowing. */
static s64 read_digits(const char **at)
{
    s64 number = 0;

    for (; **at >= '0' && **at <= '9'; ++*at)
        number = number > __INT_MAX__ ? number : 10 * number + (**at - '0');
    return number;
}

/* Reads the position of an argument, such as `2$`. Gives 0 if there is none. */
static size_t read_position(const char **at)
{
    const char *end = *at;
    size_t position = read_digits(&end);

    return position && *end == '$' ? *at = end + 1, position : 0;
}

/* Reads digits, or takes an argument for a `*`. */
static s64 read_number(const char **at, struct arguments *arguments)
{
    return **at == '*' ? ++*at, (int)take(arguments, read_position(at)) : read_digits(at);
}

/* Reads from after a `%` up to the letter, and gives the bits of an integer of that length. */
static u32 read_conversion(const char **at, struct conversion *how, struct arguments *arguments)
{
    u32 bits = 32;
    s64 number;

    how->position = read_position(at);
    for (;; ++*at) {
        char flag = **at;

        if (flag == '-')
            how->is_left = true;
        else if (flag == '0')
            how->pads_with_zeros = true;
        else if (flag == '#')
            how->is_alternative = true;
        else if (flag == '+' || flag == ' ')
            how->sign = how->sign == '+' ? '+' : flag;
        else if (flag != '\'')
            break;
    }
    number = read_number(at, arguments);
    how->is_left |= number < 0;
    how->width = number < 0 ? -number : number;
    if (**at == '.') {
        ++*at;
        number = read_number(at, arguments);
        how->has_precision = number >= 0;
        how->precision = number;
    }
    for (;; ++*at) {
        char length = **at;

        if (length == 'h')
            bits = bits == 32 ? 16 : 8;
        else if (length == 'l' || length == 'L' || length == 'q' || length == 'j' || length == 'z' ||
                 length == 't')
            bits = 64;
        else
            return how->letter = length, bits;
    }
}

/* What `convert` gives for a letter that it does not know. */
#define NO_CONVERSION (-1)

/* Gives an error number, or 0. */
static int convert(struct sink *sink, struct conversion *how, u32 bits, struct arguments *arguments)
{
    bool is_wide = bits == 64 || how->letter == 'C' || how->letter == 'S';
    u64 value;
    char byte;

    switch (how->letter) {
    case '%':
        put(sink, '%');
        return 0;
    case 'm':
        put_string(sink, how, strerror(errno));
        return 0;
    case 'c': case 'C':
        byte = value = take(arguments, how->position);
        if (is_wide && (u32)value > 0x7f)
            return EILSEQ;
        put_text(sink, how, &byte, 1);
        return 0;
    case 's': case 'S':
        value = take(arguments, how->position);
        if (is_wide && value)
            return put_wide_string(sink, how, (const u32 *)value);
        put_string(sink, how, (const char *)value);
        return 0;
    case 'p':
        value = take(arguments, how->position);
        how->letter = 'x', how->is_alternative = true;
        value ? put_integer(sink, how, value, 64) : put_text(sink, how, "(nil)", 5);
        return 0;
    case 'n':
        memcpy((void *)take(arguments, how->position), &sink->count, bits / 8);
        return 0;
    case 'd': case 'i': case 'u': case 'o': case 'x': case 'X': case 'b':
        put_integer(sink, how, take(arguments, how->position), bits);
        return 0;
    case 'f': case 'F': case 'e': case 'E': case 'g': case 'G': case 'a': case 'A':
        __format_float(sink, how, take(arguments, how->position));
        return 0;
    default:
        return how->letter ? NO_CONVERSION : EINVAL;
    }
}

/* Gives the length, or -1. After an error the sink has what came before it. */
static int to_sink(struct sink *sink, const char *format, struct arguments *arguments)
{
    int error = 0;

    arguments->taken = 0;
    for (const char *at = format; !error && *at; at++) {
        const char *start = at;
        struct conversion how = { 0 };

        if (*at != '%') {
            put(sink, *at);
            continue;
        }
        at++;
        error = convert(sink, &how, read_conversion(&at, &how, arguments), arguments);
        if (error == NO_CONVERSION)
            for (error = 0; start <= at; start++)
                put(sink, *start);
    }
    if (!error && sink->count <= __INT_MAX__)
        return sink->count;
    errno = error ? error : EOVERFLOW;
    return -1;
}

static int to_buffer(char *buffer, size_t size, const char *format, struct arguments *arguments)
{
    struct sink sink = { buffer, size ? size - 1 : 0, 0 };
    int len = to_sink(&sink, format, arguments);

    if (size)
        buffer[sink.count < size ? sink.count : size - 1] = 0;
    return len;
}

/* One call makes one write. A long text is formatted again, once its length is known. */
static int to_stream(const char *format, struct arguments *arguments)
{
    char line[128];
    struct sink sink = { line, sizeof line, 0 };
    int len = to_sink(&sink, format, arguments);

    if (sink.count > __INT_MAX__)
        return len;
    if (sink.count > sink.room) {
        sink = (struct sink){ gc_alloc(sink.count), sink.count, 0 };
        to_sink(&sink, format, arguments);
    }
    __stillpoint_write(sink.start, sink.count < sink.room ? sink.count : sink.room);
    return len;
}

#define VARIADIC(...) \
    &(struct arguments){ (u64[]){ __VA_ARGS__ }, sizeof((u64[]){ __VA_ARGS__ }) / 8, \
                         __stillpoint_call_area() + 1, 0 }
#define LISTED(list) &(struct arguments){ NULL, 0, list, 0 }

__EXPORT int printf(const char *format, u64 a, u64 b, u64 c, u64 d)
{
    return to_stream(format, VARIADIC(a, b, c, d));
}

__EXPORT int fprintf(FILE *file, const char *format, u64 a, u64 b, u64 c)
{
    return (void)file, to_stream(format, VARIADIC(a, b, c));
}

__EXPORT int sprintf(char *buffer, const char *format, u64 a, u64 b, u64 c)
{
    return to_buffer(buffer, -1, format, VARIADIC(a, b, c));
}

__EXPORT int snprintf(char *buffer, size_t size, const char *format, u64 a, u64 b)
{
    return to_buffer(buffer, size, format, VARIADIC(a, b));
}

__EXPORT int vprintf(const char *format, __builtin_va_list list)
{
    return to_stream(format, LISTED(list));
}

__EXPORT int vfprintf(FILE *file, const char *format, __builtin_va_list list)
{
    return (void)file, to_stream(format, LISTED(list));
}

__EXPORT int vsprintf(char *buffer, const char *format, __builtin_va_list list)
{
    return to_buffer(buffer, -1, format, LISTED(list));
}

__EXPORT int vsnprintf(char *buffer, size_t size, const char *format, __builtin_va_list list)
{
    return to_buffer(buffer, size, format, LISTED(list));
}
