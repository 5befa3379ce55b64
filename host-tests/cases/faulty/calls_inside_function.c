/* Must stop with: bad pointer */
#include <stillpoint.h>

static u64 twice(u64 x)
{
    return 2 * x;
}

u64 entry(u8 *mem, u64 len)
{
    return ((u64 (*)(u64))((u64)twice + 8 + mem[0]))(1);
}
