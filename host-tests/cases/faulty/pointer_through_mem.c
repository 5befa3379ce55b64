/* Must stop with: bad pointer */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    u64 *volatile *slot = (u64 *volatile *)(mem + 64);

    *slot = gc_new(u64);
    return **slot;
}
