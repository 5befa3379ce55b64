/* A binary tree of mem[0] MB, whose subtrees are swapped and replaced all the while. Returns 0 if it stays whole. */
#include <stillpoint.h>

struct node {
    struct node *child[2];
    u64 size;
};

static struct node *root;
static u64 rng_state = 1;

static u32 next_random(void)
{
    rng_state = rng_state * 6364136223846793005ull + 1442695040888963407ull;
    return rng_state >> 32;
}

static struct node *build(u64 size)
{
    if (size == 0)
        return NULL;
    struct node *node = gc_new(struct node);

    node->size = size;
    node->child[0] = build(size / 2);
    node->child[1] = build((size - 1) / 2);
    return node;
}

static u64 count(const struct node *node)
{
    return node ? 1 + count(node->child[0]) + count(node->child[1]) : 0;
}

/* A random node with fewer than 64 below it. */
static struct node *pick(void)
{
    struct node *node = root;

    for (u32 path = next_random(); node->size >= 64; path >>= 1)
        node = node->child[path & 1];
    return node;
}

u64 entry(u8 *mem)
{
    u64 nodes = mem[0] * 1000000ull / 32;

    root = build(nodes);
    for (u64 made = 0; made < 2 * nodes;) {
        struct node *one = pick(), *other = pick(), *moved = one->child[0];

        if (moved->size == other->child[1]->size) {
            one->child[0] = other->child[1];
            other->child[1] = moved;
        }
        one->child[1] = build(one->child[1]->size);
        made += one->child[1]->size;
    }
    return count(root) - nodes;
}
