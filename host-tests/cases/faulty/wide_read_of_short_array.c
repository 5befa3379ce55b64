/* Must stop with: out of bounds */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    return *(u64 *)gc_new_array(u8, 7 + mem[0]);
}
