/* Must stop with: out of bounds */
#include <stillpoint.h>

u64 entry(u8 *mem, u64 len)
{
    volatile u8 buffer[16];

    for (u64 i = 0; i < 600u + mem[0]; i++)
        buffer[i] = 0;
    return 0;
}
