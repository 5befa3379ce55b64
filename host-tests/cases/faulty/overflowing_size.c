/* Must stop with: out of memory */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    return gc_len(gc_new_array(u64, (1ull << 61) + 1 + mem[0]));
}
