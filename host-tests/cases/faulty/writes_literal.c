/* Must stop with: read-only */
#include <stillpoint.h>

static __attribute__((noinline)) void capitalise(char *text)
{
    *text &= ~32;
}

u64 entry(u8 *mem, u64 len)
{
    capitalise(gc_alloc(4));
    capitalise((char *)mem);
    capitalise((char *)"text" + mem[1]);
    return 0;
}
