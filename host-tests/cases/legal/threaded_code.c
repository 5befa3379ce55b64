/* One word is a number, an object, a place in a global or a function, in a frame or on the heap. */
#include <stillpoint.h>

struct machine;
union word { s64 number; union word *at; void (*run)(struct machine *); };
struct machine { union word *top, *next, stack[8]; };

static void push(struct machine *m) { *++m->top = *m->next++; }
static void copy(struct machine *m) { m->top[1] = m->top[0], m->top++; }
static void add(struct machine *m) { m->top[-1].number += m->top[0].number, m->top--; }
static void unbox(struct machine *m) { *m->top = *m->top->at; }
static void loop(struct machine *m) { m->next = (m->top--)->number ? m->next->at : m->next + 1; }

static void box(struct machine *m)
{
    union word *box = gc_new(union word);

    *box = *m->top;
    m->top->at = box;
}

static void swap(struct machine *m)
{
    union word top = m->top[0];

    m->top[0] = m->top[-1];
    m->top[-1] = top;
}

#define DO(operation) {.run = operation}

/* Doubles a boxed number 20 times. */
static union word code[] = {
    DO(push), {3}, DO(box), DO(push), {20},
    DO(swap), DO(unbox), DO(copy), DO(add), DO(box), DO(box), DO(unbox),
    DO(swap), DO(push), {-1}, DO(add), DO(copy), DO(loop), {.at = code + 5},
    DO(swap), DO(unbox), DO(NULL),
};

u64 entry(u8 *mem, u64 len)
{
    struct machine local, *machines[] = {&local, gc_new(struct machine)};
    u64 sum = 0;

    for (u32 i = 0; i < 2; i++) {
        struct machine *m = machines[i];

        for (m->top = m->stack, m->next = code; m->next->run;)
            (m->next++)->run(m);
        sum += m->top->number;
    }
    return sum;
}
