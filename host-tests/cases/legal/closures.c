/* Heap objects pair a function with its state, and the functions take and return pointers. */
#include <stillpoint.h>

struct closure { u64 *(*call)(struct closure *, u64 *); u64 *state; struct closure *next; };

static u64 *add(struct closure *self, u64 *x)
{
    u64 *result = gc_new(u64);

    *result = *x + *self->state;
    return result;
}

static u64 *keep(struct closure *self, u64 *x)
{
    *self->state ^= *x * 3;
    return self->state;
}

u64 entry(u8 *mem, u64 len)
{
    struct closure *chain = NULL;
    u64 start = 1, *value = &start;

    for (u64 i = 0; i < 20; i++) {
        struct closure *closure = gc_new(struct closure);

        *closure = (struct closure){ (i + mem[i]) % 3 ? add : keep, gc_new(u64), chain };
        *closure->state = i;
        chain = closure;
    }
    for (; chain; chain = chain->next)
        value = chain->call(chain, value);
    return *value;
}
