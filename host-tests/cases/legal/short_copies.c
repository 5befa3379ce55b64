/* The memory functions at constant lengths on both sides of what is done inline, with overlap. */
#include <stillpoint.h>

static u64 sign(int order)
{
    return order < 0 ? 1 : order > 0 ? 2 : 0;
}

#define DEFINE(n)                                                                              \
    static __attribute__((noinline)) u64 at_##n(u8 *text, u8 *mem)                             \
    {                                                                                          \
        memset(text + 1, n, n);                                                                \
        text[n] = 200;                                                                         \
        memmove(text + 2, text + 1, n);                                                        \
        memcpy(mem + 3, text, n);                                                              \
        return sign(memcmp(text + 1, text + 2, n)) + 3 * sign(memcmp(text + 2, text + 1, n)) + \
               9 * sign(memcmp(mem + 3, text, n)) + text[n + 1] + text[n + 2] + mem[n + 2] +   \
               mem[n + 3];                                                                     \
    }
#define CALL(n) sum = sum * 7 + at_##n(text, mem);
#define EACH(X) X(1) X(2) X(3) X(4) X(7) X(8) X(9) X(16) X(37) X(64) X(65)

EACH(DEFINE)

u64 entry(u8 *mem, u64 len)
{
    u8 *text = gc_new_array(u8, 80);
    u64 sum = 0;

    EACH(CALL)
    return sum;
}
