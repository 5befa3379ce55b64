/* Must stop with: out of bounds */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    u32 *items = gc_new_array(u32, 100);

    for (u32 i = 0; i <= 100; i++)
        items[i] = i;
    return items[mem[0]];
}
