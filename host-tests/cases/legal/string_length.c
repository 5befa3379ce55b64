/* One function measures literals and heap strings, and its result indexes the lent memory. */
#include <stillpoint.h>

static __attribute__((noinline)) u64 length(const char *string)
{
    const char *end = string;

    while (*end++)
        continue;
    return end - string - 1;
}

u64 entry(u8 *mem, u64 len)
{
    char *string = memcpy(gc_alloc(8), "heap", 4);

    mem[length(string)] = 7;
    mem[length("literal")] = 9;
    return mem[4] << 8 | mem[7];
}
