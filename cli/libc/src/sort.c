#include <stdlib.h>

#include "library.h"

typedef int (*Comparison)(const void *, const void *);

struct sort {
    size_t size;
    Comparison compare;
    /* Whether the elements are whole aligned words. */
    bool has_words;
    char *spare;
    size_t spare_size;
};

/* Aligned words and `memcpy` both keep the owners of pointers. Swapping bytes would not. */
static inline void copy_element(const struct sort *sort, char *to, const char *from)
{
    if (sort->has_words)
        for (size_t at = 0; at < sort->size; at += 8)
            *(u64 *)(to + at) = *(const u64 *)(from + at);
    else if (sort->size == 4)
        *(u32 *)to = *(const u32 *)from;
    else
        memcpy(to, from, sort->size);
}

/* Merges the sorted bytes before `middle` with those from there to `end`, through the spare room. */
static void merge_by_copy(const struct sort *sort, char *run, size_t middle, size_t end)
{
    size_t left = 0, right = middle, merged = 0;

    /* What remains on the right is in its place already. */
    for (; left < middle; merged += sort->size) {
        bool takes_right = right < end && sort->compare(run + left, run + right) > 0;

        copy_element(sort, sort->spare + merged, run + (takes_right ? right : left));
        right += takes_right ? sort->size : 0;
        left += takes_right ? 0 : sort->size;
    }
    memcpy(run, sort->spare, merged);
}

static void reverse(const struct sort *sort, char *run, size_t start, size_t end)
{
    for (; start + sort->size < end; start += sort->size) {
        end -= sort->size;
        memcpy(sort->spare, run + start, sort->size);
        memcpy(run + start, run + end, sort->size);
        memcpy(run + end, sort->spare, sort->size);
    }
}

/* Where `key` goes among the sorted elements of `run`: after those that compare under `limit` with it. */
static size_t place_of(const struct sort *sort, const char *run, size_t end, const char *key, int limit)
{
    size_t low = 0, high = end / sort->size;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (sort->compare(run + middle * sort->size, key) < limit)
            low = middle + 1;
        else
            high = middle;
    }
    return low * sort->size;
}

/* The same merge for any spare room. With too little, it cuts the longer side in two and the other at the
 * same key. Swapping the inner parts, `A1 A2 B1 B2` to `A1 B1 A2 B2`, then leaves two smaller merges. */
static void merge(const struct sort *sort, char *run, size_t middle, size_t end)
{
    size_t size = sort->size, left, right, cut;

    if (middle == 0 || middle == end)
        return;
    if (end <= sort->spare_size)
        return merge_by_copy(sort, run, middle, end);
    if (end == 2 * size)
        return reverse(sort, run, 0, sort->compare(run, run + size) > 0 ? end : 0);
    if (middle > end - middle) {
        left = middle / size / 2 * size;
        right = middle + place_of(sort, run + middle, end - middle, run + left, 0);
    } else {
        right = middle + (end - middle) / size / 2 * size;
        left = place_of(sort, run, middle, run + right, 1);
    }
    reverse(sort, run, left, middle);
    reverse(sort, run, middle, right);
    reverse(sort, run, left, right);
    cut = left + (right - middle);
    merge(sort, run, left, cut);
    merge(sort, run + cut, right - cut, end - cut);
}

/* A merge sort from the bottom up, which is stable and never quadratic. */
__EXPORT void qsort(void *array, size_t count, size_t size, Comparison compare)
{
    size_t bytes = count * size;
    struct sort sort = { size, compare, (size | (size_t)array) % 8 == 0, NULL, bytes };
    u64 last_resort[32];

    if (bytes <= size)
        return;
    while (sort.spare_size >= size && !(sort.spare = gc_try_alloc(sort.spare_size)))
        sort.spare_size /= 2;
    if (!sort.spare) {
        sort.spare = size <= sizeof last_resort ? (void *)last_resort : gc_alloc(size);
        sort.spare_size = size <= sizeof last_resort ? sizeof last_resort : size;
    }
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
