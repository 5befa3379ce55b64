/* Must stop with: out of bounds */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    return *(u32 *)(mem + mem[0] - 1);
}
