/* One parameter points at the stack, a global, the heap, a constant and the host's memory. */
#include <stillpoint.h>

static u64 global[2] = { 10, 20 };
static const u64 constant[2] = { 300, 400 };

static __attribute__((noinline)) u64 total(const u64 *pair)
{
    return pair[0] + 2 * pair[1];
}

static __attribute__((noinline)) void grow(u64 *pair)
{
    pair[0] += *gc_new(u64) + 1;
    pair[1] *= 3;
}

u64 entry(u8 *mem, u64 len)
{
    u64 local[2] = { 1, 2 }, *heap = gc_new_array(u64, 2), sum = 0;
    u64 *places[] = { local, global, heap, (u64 *)mem + 8 };

    heap[1] = places[3][1] = 5;
    for (u64 i = 0; i < 20; i++) {
        u64 *place = places[(i + mem[i]) & 3];

        grow(place);
        sum = sum * 5 + total(i % 5 ? place : constant);
    }
    return sum;
}
