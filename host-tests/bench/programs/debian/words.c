/* Counts the words of the text in the memory with uthash, sorts them, and drops the rare ones. */
#include <uthash.h>

#define ROUNDS 8

struct word {
    unsigned count;
    UT_hash_handle hh;
    char text[];
};

static int is_letter(char c) { return (unsigned)((c | 0x20) - 'a') < 26; }

static int by_count(struct word *a, struct word *b) { return (int)b->count - (int)a->count; }

unsigned long entry(const char *text, size_t len)
{
    struct word *words = NULL, *word, *next;
    unsigned long sum = 0;

    for (int round = 0; round < ROUNDS; round++) {
        for (size_t start = 0, end; start < len; start = end + 1) {
            for (end = start; end < len && is_letter(text[end]); end++) {}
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
            sum = sum * 31 + word->count + word->text[0];
            if (word->count == 1) {
                HASH_DEL(words, word);
                free(word);
            }
        }
    }
    return sum;
}
