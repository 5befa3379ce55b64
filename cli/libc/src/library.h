/* What the files of the library share.
 *
 * Each is compiled by the user's clang, which may be as old as 14. So only the arithmetic that clang 23
 * calls for may use a signed division, a float, a sixth argument or a struct result. */
#include <stdbool.h>
#include <stddef.h>
#include <stillpoint.h>

/* Starts the line that defines a symbol, which is how the command finds the file that has one. A
 * program's own definition overrides a weak one, and a hidden one is no entry. */
#define __EXPORT __attribute__((weak, visibility("hidden")))

/* Of a `double`. */
#define FRACTION_BITS 52

/* The host's helper, which takes all output. */
void __stillpoint_write(const void *bytes, u64 len);

/* The upper half of `a * b`, from the products of their halves. */
static inline u64 high_product(u64 a, u64 b)
{
    u64 a_low = (u32)a, a_high = a >> 32, b_low = (u32)b, b_high = b >> 32;
    u64 first = a_high * b_low + (a_low * b_low >> 32), second = a_low * b_high + (u32)first;

    /* clang would see what this computes, and call `__multi3` for it. */
    __asm__("" : "+r"(second));
    return a_high * b_high + (first >> 32) + (second >> 32);
}
