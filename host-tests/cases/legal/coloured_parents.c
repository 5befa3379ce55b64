/* A red-black tree as Linux has it: nodes are embedded, and the colour is a bit of the parent pointer. */
#include <stillpoint.h>

enum { BLACK, RED };

struct link { u64 parent_and_colour; struct link *child[2]; };
struct item { u32 key; struct link link; };

#define ITEM(l) ((struct item *)((char *)(l) - __builtin_offsetof(struct item, link)))

static struct link *root;

static struct link *parent(struct link *l) { return (struct link *)(l->parent_and_colour & ~1ull); }
static u64 colour(struct link *l) { return l ? l->parent_and_colour & 1 : BLACK; }
static void paint(struct link *l, u64 colour) { l->parent_and_colour = (u64)parent(l) | colour; }

static void adopt(struct link *above, struct link *l)
{
    if (l)
        l->parent_and_colour = (u64)above | colour(l);
}

static void rotate(struct link *l, int side)
{
    struct link *above = parent(l), *below = l->child[!side];

    adopt(l, l->child[!side] = below->child[side]);
    adopt(below, below->child[side] = l);
    adopt(above, below);
    *(above ? &above->child[above->child[1] == l] : &root) = below;
}

static void rebalance(struct link *l)
{
    for (struct link *above; colour(above = parent(l)) == RED;) {
        struct link *top = parent(above);
        int side = top->child[1] == above;

        paint(top, RED);
        if (colour(top->child[!side]) == RED) {
            paint(top->child[0], BLACK);
            paint(top->child[1], BLACK);
            l = top;
            continue;
        }
        if (above->child[!side] == l)
            rotate(above, side);
        paint(top->child[side], BLACK);
        rotate(top, !side);
        break;
    }
    paint(root, BLACK);
}

static u64 digest(struct link *l)
{
    return l ? digest(l->child[0]) * 31 + ITEM(l)->key + colour(l) + digest(l->child[1]) * 7 : 0;
}

u64 entry(u8 *mem, u64 len)
{
    for (u32 i = 0; i < 100; i++) {
        struct item *item = gc_new(struct item);
        struct link **at = &root, *above = NULL;

        for (item->key = i * i % 251; *at; at = &above->child[item->key > ITEM(above)->key])
            above = *at;
        item->link.parent_and_colour = (u64)above | RED;
        rebalance(*at = &item->link);
    }
    return digest(root);
}
