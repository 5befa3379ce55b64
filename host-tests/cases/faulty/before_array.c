/* Must stop with: out of bounds */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    u32 *items = gc_new_array(u32, 4 + mem[0]);

    return items[mem[1] - 1];
}
