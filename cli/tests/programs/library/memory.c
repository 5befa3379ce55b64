/* Pointers stay whole through `realloc` and `qsort`, and elements of any size are sorted. */
#include <assert.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct wide { unsigned key; char *name; };
struct odd { unsigned char key; char name[6]; };
struct packed { unsigned char key; char *name, *end; } __attribute__((packed));
/* Its elements are whole words, but not aligned ones. */
struct shifted { char gap[3]; struct __attribute__((packed)) { unsigned key; char *name; int rest; } all[40]; };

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

/* Each element is at another alignment than its neighbours. */
static void move_packed(unsigned count)
{
    struct packed *all = NULL;
    struct shifted *shifted = malloc(sizeof *shifted);

    for (unsigned i = 0; i < count; i++) {
        all = realloc(all, (i + 1) * sizeof *all);
        memmove(all + 1, all, i * sizeof *all);
        all->key = shifted->all[i].key = i * 7 % 11;
        all->name = shifted->all[i].name = malloc(8);
        all->end = strdup("end") + i % 4;
        sprintf(all->name, "p%u", i);
    }
    qsort(all, count, sizeof *all, by_key);
    qsort(shifted->all, count, sizeof *shifted->all, by_key);
    for (unsigned i = 0; i < count; i++)
        printf("%s %s %s, ", all[i].name, all[i].end, shifted->all[i].name);
    putchar('\n');
}

int main(void)
{
    void *(*volatile allocate)(size_t) = malloc;
    volatile size_t huge = -1;

    for (unsigned count = 0; count < 40; count += 1 + count / 2)
        sort(count), move_packed(count + 1);
    printf("%d %d %d\n", allocate(3) != NULL, allocate(huge) == NULL, calloc(huge / 2, 4) == NULL);
    errno = 0;
    if (!malloc(huge))
        perror("malloc");
    return 0;
}
