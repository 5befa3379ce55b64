/* Pointers stay whole through `realloc` and `qsort`, and elements of any size are sorted. */
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct wide { unsigned key; char *name; };
struct odd { unsigned char key; char name[6]; };

static int by_key(const void *a, const void *b) { return *(const uint8_t *)a - *(const uint8_t *)b; }
static int by_text(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

static void sort(unsigned count)
{
    struct wide *wide = calloc(1, sizeof *wide);
    struct odd *odd = malloc(count * sizeof *odd);
    unsigned *keys = aligned_alloc(64, 64 + count * 64);
    char **names = NULL, **missing = alloca(sizeof *missing);

    assert((uintptr_t)keys % 64 == 0);
    for (unsigned i = 0; i < count; i++) {
        char *name = malloc(8);

        sprintf(name, "n%u", i * 37 % 101);
        wide = realloc(wide, (i + 1) * sizeof *wide);
        names = realloc(names, (i + 1) * sizeof *names);
        wide[i].key = odd[i].key = keys[i] = i * 7 % 11;
        wide[i].name = names[i] = name;
        strcpy(odd[i].name, name);
    }
    keys = realloc(keys, 1 + count * sizeof *keys);
    qsort(wide, count, sizeof *wide, by_key);
    qsort(odd, count, sizeof *odd, by_key);
    qsort(keys, count, sizeof *keys, by_key);
    qsort(names, count, sizeof *names, by_text);
    for (unsigned i = 0; i < count; i++) {
        char **found = bsearch(&wide[i].name, names, count, sizeof *names, by_text);

        printf("%u %s %s %d, ", keys[i], wide[i].name, odd[i].name, (int)(found - names));
    }
    *missing = "n1000";
    printf("%d\n", bsearch(missing, names, count, sizeof *names, by_text) == NULL);
    free(wide);
}

int main(void)
{
    void *(*volatile allocate)(size_t) = malloc;
    volatile size_t huge = -1;

    for (unsigned count = 0; count < 40; count += 1 + count / 2)
        sort(count);
    printf("%d %d %d\n", allocate(3) != NULL, allocate(huge) == NULL, calloc(huge / 2, 4) == NULL);
    return 0;
}
