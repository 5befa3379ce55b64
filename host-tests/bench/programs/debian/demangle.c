/* Demangles the C++ names in the memory with GCC's libiberty, and returns a checksum of them. */
#include <alloca.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* This header would replace the C library's `alloca` with the compiler's, which eBPF lacks. */
#pragma push_macro("alloca")
#include <libiberty.h>
#pragma pop_macro("alloca")

/* eBPF has no arrays of variable length. For a compiler without those, the library uses `alloca`. */
#undef __GNUC__
#define __STDC_NO_VLA__ 1
#define HAVE_ALLOCA_H 1
#include <libiberty/cp-demangle.c>

#define NAMES 1500

static void add_text(const char *text, size_t len, void *opaque)
{
    unsigned long *sum = opaque;

    for (size_t i = 0; i < len; i++)
        *sum = *sum * 31 + (unsigned char)text[i];
}

unsigned long entry(const char *file, size_t len)
{
    unsigned long sum = 0;
    int names = 0;

    /* A name in a string table follows a zero, and ends in one. */
    for (size_t start = 0, end; names < NAMES; start = end + 1) {
        for (end = start; end < len && file[end]; end++) {}
        if (end >= len)
            abort();
        if (file[start] == '_' && file[start + 1] == 'Z')
            names += cplus_demangle_v3_callback(file + start, DMGL_PARAMS | DMGL_ANSI, add_text, &sum);
    }
    return sum;
}
