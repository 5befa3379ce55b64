/* One call of gc_len sees arrays of several element sizes, one of them empty. */
#include <stillpoint.h>

static __attribute__((noinline)) u64 count(const void *items)
{
    return gc_len(items);
}

u64 entry(u8 *mem, u64 len)
{
    struct triple { u64 *a, *b, *c; } *triples = gc_new_array(struct triple, 7 + mem[0]);

    triples[1].b = gc_new_array(u64, 2);
    return count(gc_new_array(u8, 3)) + 16 * count(gc_new_array(u32, mem[1])) + 256 * count(triples) +
           4096 * count(triples[1 + mem[2]].b);
}
