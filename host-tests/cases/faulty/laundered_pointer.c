/* Must stop with: bad pointer */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    volatile u64 halved = (u64)gc_new(u64) >> 1;

    return *(u64 *)(halved << 1);
}
