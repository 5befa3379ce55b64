/* Must stop with: out of bounds */
#include <stillpoint.h>

static volatile u64 table[8];

u64 entry(u8 *mem, u64 len)
{
    return table[8 + mem[0]];
}
