#include <stillpoint.h>

struct node { struct node *next; u64 value; };

u64 entry(u8 *mem, u64 len)
{
    struct node *list = NULL;
    u64 sum = 0;

    for (u64 i = 1; i <= 100; i++) {
        struct node *node = gc_new(struct node);

        *node = (struct node){ list, i };
        list = node;
    }
    for (; list; list = list->next)
        sum += list->value;
    return sum;
}
