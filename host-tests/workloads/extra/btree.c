/* A B-tree whose nodes hold arrays of keys and of children, under insertions and lookups. */
#include <stillpoint.h>

#define ORDER 15

struct node {
    u32 count;
    u32 keys[ORDER];
    struct node *children[ORDER + 1];
};

static u64 rng_state = 31;

static u32 next_random(void)
{
    rng_state = rng_state * 6364136223846793005ull + 1442695040888963407ull;
    return rng_state >> 32;
}

static void split(struct node *parent, u32 at)
{
    struct node *left = parent->children[at], *right = gc_new(struct node);

    left->count = right->count = ORDER / 2;
    for (u32 i = 0; i < ORDER / 2; i++)
        right->keys[i] = left->keys[i + ORDER / 2 + 1];
    for (u32 i = 0; i <= ORDER / 2; i++)
        right->children[i] = left->children[i + ORDER / 2 + 1];
    for (u32 i = parent->count++; i > at; i--) {
        parent->keys[i] = parent->keys[i - 1];
        parent->children[i + 1] = parent->children[i];
    }
    parent->keys[at] = left->keys[ORDER / 2];
    parent->children[at + 1] = right;
}

/* Returns the depth at which the key was found, or 0 if it had to be added. */
static u32 insert(struct node *node, u32 key)
{
    for (u32 depth = 1;; depth++) {
        u32 at = 0;

        while (at < node->count && node->keys[at] < key)
            at++;
        if (at < node->count && node->keys[at] == key)
            return depth;
        if (!node->children[0]) {
            for (u32 i = node->count++; i > at; i--)
                node->keys[i] = node->keys[i - 1];
            node->keys[at] = key;
            return 0;
        }
        if (node->children[at]->count == ORDER)
            split(node, at);
        else
            node = node->children[at];
    }
}

u64 entry(u8 *mem, u64 len)
{
    struct node *root = gc_new(struct node);
    u64 result = 0;

    for (u32 i = 0; i < 900000; i++) {
        if (root->count == ORDER) {
            struct node *top = gc_new(struct node);

            top->children[0] = root;
            split(top, 0);
            root = top;
        }
        result = result * 31 + insert(root, next_random() % 200000);
    }
    return result;
}
