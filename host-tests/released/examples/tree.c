/* Keeps a search tree of random keys, in which every insertion makes new nodes along its path and
 * leaves the old ones as garbage. Returns how many different keys there were. */
#include <stillpoint.h>

#define INSERTIONS 30000

struct node {
    const struct node *left, *right;
    u64 key;
};

static const struct node *node(const struct node *left, u64 key, const struct node *right)
{
    struct node *node = gc_new(struct node);

    *node = (struct node){left, right, key};
    return node;
}

static const struct node *insert(const struct node *tree, u64 key)
{
    if (!tree)
        return node(NULL, key, NULL);
    if (key < tree->key)
        return node(insert(tree->left, key), tree->key, tree->right);
    if (key > tree->key)
        return node(tree->left, tree->key, insert(tree->right, key));
    return tree;
}

static u64 size(const struct node *tree)
{
    return tree ? size(tree->left) + 1 + size(tree->right) : 0;
}

u64 entry(void)
{
    const struct node *tree = NULL;
    u64 random = 1;

    for (u32 i = 0; i < INSERTIONS; i++) {
        random = random * 6364136223846793005 + 1442695040888963407;
        tree = insert(tree, random >> 48);
    }
    return size(tree);
}
