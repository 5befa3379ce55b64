/* One stack slot holds a pointer and later a number that looks like an address. */
#include <stillpoint.h>

union slot { u64 *pointer; u64 number; };

static __attribute__((noinline)) void set_pointer(union slot *slot, u64 value)
{
    slot->pointer = gc_new(u64);
    *slot->pointer = value;
}

static __attribute__((noinline)) void set_number(union slot *slot, u64 value)
{
    slot->number = 0x7f0000001000 + value;
    gc_new(u64);
}

u64 entry(u8 *mem, u64 len)
{
    union slot slot;
    u64 sum = 0;

    for (u64 i = 0; i < 20; i++) {
        set_pointer(&slot, i);
        sum += *slot.pointer;
        set_number(&slot, i);
        sum += slot.number;
    }
    return sum;
}
