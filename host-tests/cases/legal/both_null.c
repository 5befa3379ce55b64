/* clang tests two pointers for null at once by or-ing them. */
#include <stillpoint.h>

struct tree { struct tree *left, *right; };

static __attribute__((noinline)) struct tree *build(u32 n)
{
    if (!n)
        return NULL;

    struct tree *tree = gc_new(struct tree);

    tree->left = build(n / 2);
    tree->right = build(n / 3);
    return tree;
}

static __attribute__((noinline)) u64 leaves(const struct tree *tree)
{
    if (!tree)
        return 0;
    return !tree->left && !tree->right ? 1 : leaves(tree->left) + leaves(tree->right);
}

u64 entry(u8 *mem, u64 len)
{
    return leaves(build(50 + mem[0]));
}
