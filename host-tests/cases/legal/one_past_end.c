/* A pointer one past the end is all that keeps an array alive, and is then walked back. */
#include <stillpoint.h>

static __attribute__((noinline)) u32 *end_of_new(u32 count)
{
    u32 *items = gc_new_array(u32, count);

    for (u32 i = 0; i < count; i++)
        items[i] = i * i;
    return items + count;
}

u64 entry(u8 *mem, u64 len)
{
    u32 *first = end_of_new(8 + mem[0]), *second = end_of_new(4);
    u64 sum = 0;

    for (u32 i = 0; i < 8; i++)
        sum = sum * 7 + *--first + second[-1 - (s32)(i & 3)] + *gc_new(u8);
    return sum;
}
