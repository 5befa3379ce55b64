#include <stillpoint.h>

struct node { struct node *next; u64 value; };

u64 entry(u8 *mem, u64 len)
{
    struct node *list = NULL;

    for (u64 i = 1; i <= 1000000; i++) {
        struct node *node = gc_new(struct node);   /* never freed by hand */

        node->value = i;
        node->next = i % 100 == 1 ? NULL : list;
        list = node;
    }
    return list->next->value;
}
