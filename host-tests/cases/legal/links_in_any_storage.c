/* One store puts pointers in the stack, a global and the heap, and one load reads them and the host's memory. */
#include <stillpoint.h>

static u64 *global;

static __attribute__((noinline)) void put(u64 **slot, u64 value)
{
    *slot = gc_new(u64);
    **slot = value;
}

static __attribute__((noinline)) u64 peek(u64 **slot)
{
    return *slot ? **slot : 1;
}

u64 entry(u8 *mem, u64 len)
{
    u64 *local = NULL, **heap = gc_new(u64 *), sum = 0;

    for (u64 i = 0; i < 30; i++) {
        put(i % 3 == 0 ? &local : i % 3 == 1 ? &global : heap, i + mem[i]);
        sum = sum * 3 + peek(&local) + peek(&global) + peek(heap) + peek((u64 **)mem);
    }
    return sum;
}
