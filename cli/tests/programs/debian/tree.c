/* Keeps the lines of a text in the red-black tree and the splay tree of BSD's <sys/tree.h>. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <bsd/sys/tree.h>

struct line {
    char *text;
    RB_ENTRY(line) by_text;
    SPLAY_ENTRY(line) by_use;
};

static int compare(struct line *a, struct line *b) { return strcmp(a->text, b->text); }

RB_HEAD(sorted, line);
RB_PROTOTYPE(sorted, line, by_text, compare)
RB_GENERATE(sorted, line, by_text, compare)
SPLAY_HEAD(splayed, line);
SPLAY_PROTOTYPE(splayed, line, by_use, compare)
SPLAY_GENERATE(splayed, line, by_use, compare)

int entry(const char *text, size_t len)
{
    struct sorted sorted = RB_INITIALIZER(&sorted);
    struct splayed splayed = SPLAY_INITIALIZER(&splayed);
    struct line *line, *next;
    unsigned count = 0;

    for (const char *end; (end = memchr(text, '\n', len)); len -= end + 1 - text, text = end + 1) {
        line = malloc(sizeof *line);
        line->text = strndup(text, end - text);
        if (!RB_INSERT(sorted, &sorted, line))
            SPLAY_INSERT(splayed, &splayed, line);
    }
    RB_FOREACH_SAFE(line, sorted, &sorted, next)
        if (strlen(line->text) % 16)
            RB_REMOVE(sorted, &sorted, line);
    RB_FOREACH_REVERSE(line, sorted, &sorted)
        puts(SPLAY_REMOVE(splayed, &splayed, line)->text);
    SPLAY_FOREACH(line, splayed, &splayed)
        count++;
    return count;
}
