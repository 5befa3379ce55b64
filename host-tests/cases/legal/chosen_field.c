/* A child is picked by a computed offset, beside fields that are numbers. */
#include <stillpoint.h>

struct node { u64 key; struct node *child[2]; u32 visits; };

u64 entry(u8 *mem, u64 len)
{
    struct node *root = NULL;
    u64 sum = 0;

    for (u64 i = 0; i < 100; i++) {
        u64 key = (i + mem[i]) * 37 % 101;
        struct node **link = &root;

        for (; *link; link = &(*link)->child[key > (*link)->key])
            sum += ++(*link)->visits;
        *link = gc_new(struct node);
        (*link)->key = key;
    }
    return sum;
}
