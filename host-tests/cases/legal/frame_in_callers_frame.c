/* A frame outlives its call, because the callee leaves a pointer to it in its caller's. */
#include <stillpoint.h>

static __attribute__((noinline)) void make(volatile u64 **result, u64 start)
{
    volatile u64 value = start;

    *result = &value;
}

u64 entry(u8 *mem, u64 len)
{
    volatile u64 *first, *second;

    make(&first, 0x10);
    make(&second, 0x200);
    return *first + *second;
}
