/* Must stop with: out of bounds */
#include <stillpoint.h>

static u64 twice(u64 x)
{
    return 2 * x;
}

u64 entry(u8 *mem, u64 len)
{
    return ((const volatile u8 *)twice)[mem[0]];
}
