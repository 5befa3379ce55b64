/* Must stop with: out of bounds */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    u64 sum = 0;

    if (len < 1000)
        return 0;
    for (u64 i = 0; i <= len; i++)
        sum += mem[i];
    return sum;
}
