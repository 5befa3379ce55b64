/* Must stop with: out of bounds */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    u64 *first = gc_new(u64), *second = gc_new(u64);
    volatile u64 distance = ((u64)second - (u64)first) / 8;

    return first[distance];
}
