/* Atomics swap a pointer and step one through an array. */
#include <stillpoint.h>

struct state { u64 *current; u64 cursor; u64 steps; };

static __attribute__((noinline)) u64 *publish(struct state *state, u64 *fresh)
{
    __sync_fetch_and_add(&state->cursor, 8);
    __sync_fetch_and_add(&state->steps, 1);
    return __sync_lock_test_and_set(&state->current, fresh);
}

u64 entry(u8 *mem, u64 len)
{
    struct state *state = gc_new(struct state);
    u64 *array = gc_new_array(u64, 11), sum = 0;

    state->cursor = (u64)array;
    for (u64 i = 1; i <= 10; i++) {
        u64 *fresh = gc_new(u64), *old = publish(state, fresh);

        *fresh = array[i] = i + mem[i];
        sum = sum * 3 + (old ? *old : 0) + *(u64 *)state->cursor;
    }
    return sum + state->steps;
}
