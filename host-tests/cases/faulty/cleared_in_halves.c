/* Must stop with: null pointer */
#include <stillpoint.h>

struct node { struct node *volatile next; };

u64 entry(u8 *mem, u64 len)
{
    struct node *node = gc_new(struct node);

    node->next = node;
    ((volatile u32 *)node)[0] = 0;
    ((volatile u32 *)node)[1] = 0;
    return node->next->next != NULL;
}
