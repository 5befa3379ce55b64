/* A program carves aligned objects of its own out of one allocation. */
#include <stillpoint.h>

struct item { struct item *next; u64 *payload; };

static u8 *cursor;

static __attribute__((noinline)) void *carve(u64 bytes)
{
    u8 *start = (u8 *)(((u64)cursor + 15) & ~15ull);

    cursor = start + bytes;
    return start;
}

u64 entry(u8 *mem, u64 len)
{
    struct item *list = NULL;
    u64 sum = 0;

    cursor = gc_alloc(2048);
    for (u64 i = 0; i < 30; i++) {
        struct item *item = carve(sizeof *item + i % 7);

        *item = (struct item){ list, gc_new(u64) };
        *item->payload = i + mem[i];
        list = item;
    }
    for (; list; list = list->next)
        sum = sum * 5 + *list->payload;
    return sum;
}
