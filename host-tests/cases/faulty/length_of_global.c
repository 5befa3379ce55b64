/* Must stop with: bad pointer */
#include <stillpoint.h>

static u64 table[8];

u64 entry(u8 *mem, u64 len)
{
    return gc_len(mem[0] ? gc_new_array(u64, 8) : table);
}
