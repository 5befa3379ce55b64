/* A circular list is linked through the middle of its objects, with its head in a global. */
#include <stillpoint.h>

struct link { struct link *next, *prev; };
struct task { u64 id; struct link link; u64 cost; };

#define task_of(l) ((struct task *)((u8 *)(l) - __builtin_offsetof(struct task, link)))

static struct link ready = { &ready, &ready };

u64 entry(u8 *mem, u64 len)
{
    u64 sum = 0;

    for (u64 i = 0; i < 40; i++) {
        struct task *task = gc_new(struct task);

        *task = (struct task){ i, { &ready, ready.prev }, i * i + mem[i] };
        ready.prev = ready.prev->next = &task->link;
        if (i % 3 == 2) {
            ready.next = ready.next->next;
            ready.next->prev = &ready;
        }
    }
    for (struct link *l = ready.prev; l != &ready; l = l->prev)
        sum = sum * 13 + task_of(l)->id + task_of(l)->cost;
    return sum;
}
