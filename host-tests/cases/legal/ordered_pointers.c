/* Pointers into one array are ordered, subtracted and searched by halves. */
#include <stillpoint.h>

static __attribute__((noinline)) const u32 *lower_bound(const u32 *begin, const u32 *end, u32 key)
{
    while (begin < end) {
        const u32 *middle = begin + (u64)(end - begin) / 2;

        if (*middle < key)
            begin = middle + 1;
        else
            end = middle;
    }
    return begin;
}

u64 entry(u8 *mem, u64 len)
{
    u32 *heap = gc_new_array(u32, 50), *lent = (u32 *)mem;
    u64 sum = 0;

    for (u32 i = 0; i < 50; i++)
        heap[i] = lent[i] = i * i;
    for (u32 key = 0; key < 3000; key += 171)
        sum = sum * 3 + (lower_bound(heap, heap + 50, key) - heap) + (lower_bound(lent, lent + 40, key) - lent);
    return sum;
}
