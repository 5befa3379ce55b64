/* Keeps the pieces of the text in the memory in the red-black tree and the splay tree of BSD's <sys/tree.h>. */
#include <stdlib.h>
#include <string.h>

#include <bsd/sys/tree.h>

struct piece {
    unsigned long key;
    RB_ENTRY(piece) by_key;
    SPLAY_ENTRY(piece) by_use;
};

static int compare(struct piece *a, struct piece *b) { return (a->key > b->key) - (a->key < b->key); }

RB_HEAD(sorted, piece);
RB_PROTOTYPE(sorted, piece, by_key, compare)
RB_GENERATE(sorted, piece, by_key, compare)
SPLAY_HEAD(splayed, piece);
SPLAY_PROTOTYPE(splayed, piece, by_use, compare)
SPLAY_GENERATE(splayed, piece, by_use, compare)

unsigned long entry(const unsigned char *text, size_t len)
{
    struct sorted sorted = RB_INITIALIZER(&sorted);
    struct splayed splayed = SPLAY_INITIALIZER(&splayed);
    struct piece wanted = { 0 }, *piece, *next;
    unsigned long sum = 0;

    for (size_t i = 0; i < len; i++) {
        wanted.key = (wanted.key << 8 | text[i]) & 0xffffffff;
        if (RB_FIND(sorted, &sorted, &wanted)) {
            sum += SPLAY_FIND(splayed, &splayed, &wanted)->key;
            continue;
        }
        piece = malloc(sizeof *piece);
        piece->key = wanted.key;
        RB_INSERT(sorted, &sorted, piece);
        SPLAY_INSERT(splayed, &splayed, piece);
    }
    RB_FOREACH_SAFE(piece, sorted, &sorted, next) {
        sum = sum * 31 + piece->key;
        RB_REMOVE(sorted, &sorted, piece);
        free(SPLAY_REMOVE(splayed, &splayed, piece));
    }
    return sum;
}
