/* Must stop with: out of bounds */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    u64 *items = gc_new_array(u64, 4 + mem[0]);

    return items[(1ull << 60) + mem[1]];
}
