/* Counts the runs of four bytes in the memory with the hash maps and the arrays of stb_ds. */
#define STB_DS_IMPLEMENTATION
#include <stb/stb_ds.h>

unsigned long entry(const unsigned char *text, size_t len)
{
    struct { unsigned key, value; } *counts = NULL;
    unsigned *rare = NULL, key = 0;
    unsigned long sum = 0;

    stbds_rand_seed(1);
    for (size_t i = 0; i < len; i++) {
        key = key << 8 | text[i];
        unsigned count = stbds_hmget(counts, key);
        stbds_hmput(counts, key, count + 1);
    }
    for (long i = 0; i < stbds_hmlen(counts); i++) {
        sum = sum * 31 + counts[i].value;
        if (counts[i].value == 1)
            stbds_arrput(rare, counts[i].key);
    }
    for (long i = 0; i < stbds_arrlen(rare); i++)
        sum += stbds_hmdel(counts, rare[i]);
    stbds_arrfree(rare);
    stbds_hmfree(counts);
    return sum;
}
