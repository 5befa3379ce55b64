/* An interior pointer is spilled and passed on across allocations while its base is dead. */
#include <stillpoint.h>

struct row { u64 cells[6]; };

static __attribute__((noinline)) u64 bump(u64 *cell, u64 by)
{
    *gc_new(u64) = by;
    return *cell += by;
}

u64 entry(u8 *mem, u64 len)
{
    u64 *a = &gc_new(struct row)->cells[1], *b = &gc_new(struct row)->cells[2];
    u64 *c = &gc_new(struct row)->cells[3], *d = &gc_new(struct row)->cells[4];
    u64 *e = &gc_new(struct row)->cells[5], *f = &gc_new(struct row)->cells[5 - mem[0]];
    u64 sum = 0;

    for (u64 i = 0; i < 20 + mem[1]; i++)
        sum = sum * 3 + bump(a, i) + bump(b, 2) + bump(c, sum & 7) + bump(d, 4) + bump(e, 5) + bump(f, i);
    return sum;
}
