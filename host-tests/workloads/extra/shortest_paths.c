/* Dijkstra's algorithm over adjacency lists, with a leftist heap that allocates each entry. */
#include <stillpoint.h>

#define VERTICES 20000

struct edge {
    struct edge *next;
    struct vertex *to;
    u32 weight;
};

struct vertex {
    struct edge *edges;
    u64 distance;
};

struct heap {
    struct heap *left, *right;
    struct vertex *vertex;
    u64 key;
    u32 rank;
};

static u64 rng_state = 31;

static u32 next_random(void)
{
    rng_state = rng_state * 6364136223846793005ull + 1442695040888963407ull;
    return rng_state >> 32;
}

static struct heap *merge(struct heap *a, struct heap *b)
{
    if (!a || !b)
        return a ? a : b;

    struct heap *top = a->key <= b->key ? a : b;
    struct heap *merged = merge(top->right, top == a ? b : a);

    if (top->left && top->left->rank >= merged->rank) {
        top->right = merged;
    } else {
        top->right = top->left;
        top->left = merged;
    }
    top->rank = top->right ? top->right->rank + 1 : 0;
    return top;
}

static struct heap *reach(struct heap *heap, struct vertex *vertex, u64 distance)
{
    struct heap *entry = gc_new(struct heap);

    entry->vertex = vertex;
    entry->key = vertex->distance = distance;
    return merge(heap, entry);
}

u64 entry(u8 *mem, u64 len)
{
    struct vertex *vertices = gc_new_array(struct vertex, VERTICES);
    u64 result = 0;

    for (u32 i = 0; i < 5 * VERTICES; i++) {
        struct vertex *from = &vertices[next_random() % VERTICES];
        struct edge *edge = gc_new(struct edge);

        *edge = (struct edge){ from->edges, &vertices[next_random() % VERTICES], 1 + next_random() % 100 };
        from->edges = edge;
    }
    for (u32 source = 0; source < 12; source++) {
        for (u32 i = 0; i < VERTICES; i++)
            vertices[i].distance = -1;
        for (struct heap *heap = reach(NULL, &vertices[source], 0); heap;) {
            struct heap *top = heap;

            heap = merge(top->left, top->right);
            if (top->key != top->vertex->distance)
                continue;
            result += top->key;
            for (struct edge *edge = top->vertex->edges; edge; edge = edge->next) {
                if (top->key + edge->weight < edge->to->distance)
                    heap = reach(heap, edge->to, top->key + edge->weight);
            }
        }
    }
    return result;
}
