/* An array of pointers grows by memcpy, shifts by memmove and is cleared by memset. */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    u64 **items = gc_new_array(u64 *, 1), count = 0, sum = 0;

    for (u64 i = 0; i < 40; i++) {
        if (count == gc_len(items))
            items = memcpy(gc_new_array(u64 *, 2 * count), items, count * sizeof *items);
        memmove(items + 1, items, count++ * sizeof *items);
        items[0] = gc_new(u64);
        *items[0] = i + mem[i];
    }
    memset(items + 5, 0, (3 + mem[0]) * sizeof *items);
    memmove(items, items + 2, (count - 2) * sizeof *items);
    for (u64 i = 0; i < count; i++)
        sum = sum * 3 + (items[i] ? *items[i] : 1000);
    return sum;
}
