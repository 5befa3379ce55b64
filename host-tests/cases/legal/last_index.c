/* clang computes end - begin - 1 by complementing a pointer, and the result is an index. */
#include <stillpoint.h>

static __attribute__((noinline)) u64 last_index(const u8 *begin, const u8 *end)
{
    return end - begin - 1;
}

u64 entry(u8 *mem, u64 len)
{
    u8 *text = gc_new_array(u8, 12);

    text[11] = 40;
    mem[6] = 2;
    return text[last_index(text, text + 12)] + mem[last_index(mem + 3, mem + 10)];
}
