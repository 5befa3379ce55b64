#include <stdlib.h>

#include "library.h"

typedef int (*Comparison)(const void *, const void *);

struct sort {
    size_t size;
    Comparison compare;
    /* As large as the array. */
    char *spare;
};

/* Whole words and `memcpy` both keep the owners of pointers. Swapping bytes would not. */
static inline void copy_element(char *to, const char *from, size_t size)
{
    if (size == 4)
        *(u32 *)to = *(const u32 *)from;
    else if (size % 8 == 0)
        for (size_t at = 0; at < size; at += 8)
            *(u64 *)(to + at) = *(const u64 *)(from + at);
    else
        memcpy(to, from, size);
}

/* Merges the sorted bytes before `middle` with those from there to `end`. */
static void merge(const struct sort *sort, char *run, size_t middle, size_t end)
{
    size_t left = 0, right = middle, merged = 0;

    /* What remains on the right is in its place already. */
    for (; left < middle; merged += sort->size) {
        bool takes_right = right < end && sort->compare(run + left, run + right) > 0;

        copy_element(sort->spare + merged, run + (takes_right ? right : left), sort->size);
        right += takes_right ? sort->size : 0;
        left += takes_right ? 0 : sort->size;
    }
    memcpy(run, sort->spare, merged);
}

/* A merge sort from the bottom up: it is stable, never quadratic, and does not recurse. */
__EXPORT void qsort(void *array, size_t count, size_t size, Comparison compare)
{
    size_t bytes = count * size;
    struct sort sort = { size, compare, gc_alloc(bytes) };

    for (size_t half = size; half < bytes; half *= 2)
        for (size_t at = 0; at + half < bytes; at += 2 * half)
            merge(&sort, (char *)array + at, half, bytes - at < 2 * half ? bytes - at : 2 * half);
}

__EXPORT void *bsearch(const void *key, const void *array, size_t n, size_t size, Comparison compare)
{
    for (size_t low = 0, high = n; low < high;) {
        size_t middle = low + (high - low) / 2;
        const char *element = (const char *)array + middle * size;
        int order = compare(key, element);

        if (order == 0)
            return (void *)element;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}
