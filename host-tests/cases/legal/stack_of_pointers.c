/* A stack array of pointers is indexed by data, and is partly filled at each allocation. */
#include <stillpoint.h>

struct node { struct node *left, *right; u64 value; };

static __attribute__((noinline)) struct node *build(u32 depth, u64 value)
{
    struct node *node = gc_new(struct node);

    node->value = value;
    if (depth) {
        node->left = build(depth - 1, 2 * value);
        node->right = build(depth - 1, 2 * value + 1);
    }
    return node;
}

u64 entry(u8 *mem, u64 len)
{
    struct node *stack[16];
    u64 depth = 0, sum = 0;

    stack[depth++] = build(4 + mem[0], 1);
    while (depth) {
        struct node *node = stack[--depth];

        sum = sum * 3 + node->value + *gc_new(u8);
        if (node->left) {
            stack[depth++] = node->right;
            stack[depth++] = node->left;
        }
    }
    return sum;
}
