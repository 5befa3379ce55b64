/* A pointer lies unaligned in a packed struct, so clang moves it a byte at a time. */
#include <stillpoint.h>

struct record { u8 tag; u64 *value; } __attribute__((packed));

static __attribute__((noinline)) void set(struct record *record, u64 *value)
{
    record->value = value;
}

static __attribute__((noinline)) int holds(const struct record *record, const u64 *value)
{
    return record->value == value;
}

u64 entry(u8 *mem, u64 len)
{
    struct record *record = gc_new(struct record);
    u64 *first = gc_new(u64), *second = gc_new(u64);

    set(record, first);
    gc_new(u64);
    return holds(record, first) * 16 + holds(record, second);
}
