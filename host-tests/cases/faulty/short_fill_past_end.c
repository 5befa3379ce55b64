/* Must stop with: out of bounds */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    return *(u8 *)memset(mem + len - 11, 1, 12);
}
