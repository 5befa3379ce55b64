/* Must stop with: out of bounds */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    return *(u8 *)memcpy(gc_alloc(16), mem, 17 + mem[0]);
}
