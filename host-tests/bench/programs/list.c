/* A ring of mem[0] MB, whose nodes are moved and replaced all the while. Returns 0 if it stays whole. */
#include <stillpoint.h>

struct node {
    struct node *next;
    u64 number, spare;
};

static struct node *ring;
static u64 rng_state = 1;

static u32 next_random(void)
{
    rng_state = rng_state * 6364136223846793005ull + 1442695040888963407ull;
    return rng_state >> 32;
}

static void insert(struct node *after, struct node *node)
{
    node->next = after->next;
    after->next = node;
}

static struct node *new_node(u64 number)
{
    struct node *node = gc_new(struct node);

    node->number = number;
    return node;
}

u64 entry(u8 *mem)
{
    u64 nodes = mem[0] * 1000000ull / 32, sum = 0;

    ring = new_node(0);
    ring->next = ring;
    for (u64 i = 1; i < nodes; i++)
        insert(ring, new_node(i));

    struct node *behind = ring;

    for (u64 i = 0; i < 4 * nodes; i++) {
        struct node *taken = ring->next;
        u32 choice = next_random();

        if (taken != behind) {
            ring->next = taken->next;
            insert(behind, choice & 1 ? new_node(taken->number) : taken);
        }
        for (u32 steps = choice >> 1 & 3; steps > 0; steps--)
            ring = ring->next;
        behind = behind->next->next;
    }
    for (u64 i = 0; i < nodes; i++, ring = ring->next)
        sum += ring->number;
    return sum - nodes * (nodes - 1) / 2;
}
