/* What the parts of `printf` share. */
#include "library.h"

/* Where text goes. What does not fit is only counted. */
struct sink {
    char *start;
    size_t room, count;
};

/* A conversion, such as `%-8.3f`. */
struct conversion {
    char letter;
    /* What goes before a number that is not negative: '+', ' ' or nothing. */
    char sign;
    bool is_left, pads_with_zeros, is_alternative, has_precision;
    size_t width, precision;
    /* That of its argument, as in `%2$d`, or else 0. */
    size_t position;
};

static inline void put(struct sink *sink, char c)
{
    if (sink->count < sink->room)
        sink->start[sink->count] = c;
    sink->count++;
}

void __format_repeat(struct sink *sink, char c, size_t times);

/* A field is `prefix`, such as "-0x", and then `len` more bytes. The caller puts those between these
 * two calls, and passes to the second what the first gave: the padding that is left. */
size_t __format_open(struct sink *sink, const struct conversion *how, const char *prefix, size_t len);
#define format_close(sink, padding) __format_repeat(sink, ' ', padding)

/* `%f`, `%e`, `%g` and `%a`, of the `double` that has these bits. */
void __format_float(struct sink *sink, struct conversion *how, u64 bits);
