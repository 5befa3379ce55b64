/* A random graph of mem[0] MB under one wide array, whose nodes and edges are replaced all the while. Returns 0 if
 * every edge leads where it was aimed. */
#include <stillpoint.h>

struct node {
    struct node *edge[2];
    u32 number, target[2];
};

static struct node **nodes;
static u64 rng_state = 1;

static u32 below(u32 bound)
{
    rng_state = rng_state * 6364136223846793005ull + 1442695040888963407ull;
    return (rng_state >> 32) * bound >> 32;
}

static void aim(struct node *node, u32 side, u32 count)
{
    node->target[side] = below(count);
    node->edge[side] = nodes[node->target[side]];
}

static void replace(u32 number, u32 count)
{
    struct node *old = nodes[number], *node = gc_new(struct node);

    /* Edges may still lead to the old node, which must not keep others alive in turn. */
    if (old)
        old->edge[0] = old->edge[1] = NULL;
    node->number = number;
    nodes[number] = node;
    aim(node, 0, count);
    aim(node, 1, count);
}

u64 entry(u8 *mem)
{
    u32 count = mem[0] * 1000000ull / 64;
    u64 astray = 0;

    nodes = gc_new_array(struct node *, count);
    for (u32 i = 0; i < count; i++)
        replace(i, i + 1);
    for (u32 i = 0; i < 2 * count; i++) {
        replace(below(count), count);
        aim(nodes[below(count)], i & 1, count);
    }
    for (u32 i = 0; i < 2 * count; i++)
        astray += nodes[i / 2]->edge[i & 1]->number != nodes[i / 2]->target[i & 1];
    return astray;
}
