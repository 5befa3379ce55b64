/* A pointer shares its word with a tag in the top bits, and other words hold numbers. */
#include <stillpoint.h>

#define TAG (0xfffcull << 48)

u64 entry(u8 *mem, u64 len)
{
    u64 *values = gc_new_array(u64, 30), local = 77, sum = 0;

    for (u64 i = 0; i < 30; i++) {
        u64 *box = (i + mem[i]) % 5 ? gc_new(u64) : &local;

        *box += i;
        values[i] = i % 2 ? (u64)box | TAG : i;
    }
    for (u64 i = 0; i < 30; i++)
        sum = sum * 3 + ((values[i] & TAG) == TAG ? *(u64 *)(values[i] & ~TAG) : values[i]);
    return sum;
}
