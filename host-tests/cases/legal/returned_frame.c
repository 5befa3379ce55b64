/* A frame outlives its call, because a pointer to it is returned. */
#include <stillpoint.h>

static __attribute__((noinline)) volatile u64 *counter(u64 start)
{
    volatile u64 value = start, *volatile address = &value;

    return address;
}

u64 entry(u8 *mem, u64 len)
{
    volatile u64 *first = counter(0x10), *second = counter(0x200);

    ++*first;
    return *first + *second + *counter(0x3000);
}
