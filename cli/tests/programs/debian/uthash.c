/* Counts the words of a text with uthash, and prints the commonest. */
#include <ctype.h>
#include <stdio.h>
#include <uthash.h>

struct word {
    unsigned count;
    UT_hash_handle hh;
    char text[];
};

static int by_count(struct word *a, struct word *b) { return (int)b->count - (int)a->count; }

int entry(const char *text, size_t len)
{
    struct word *words = NULL, *word, *next;
    unsigned shown = 0;

    for (size_t start = 0, end; start < len; start = end + 1) {
        for (end = start; end < len && isalpha((unsigned char)text[end]); end++) {}
        HASH_FIND(hh, words, text + start, end - start, word);
        if (!word) {
            word = calloc(1, sizeof *word + end - start + 1);
            memcpy(word->text, text + start, end - start);
            HASH_ADD_KEYPTR(hh, words, word->text, end - start, word);
        }
        word->count++;
    }
    HASH_SORT(words, by_count);
    HASH_ITER(hh, words, word, next) {
        if (shown++ < 20)
            printf("%u %s\n", word->count, word->text);
        if (word->count == 1) {
            HASH_DEL(words, word);
            free(word);
        }
    }
    return HASH_COUNT(words);
}
