/* Must stop with: out of bounds */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    return *gc_new_array(u64, mem[0]);
}
