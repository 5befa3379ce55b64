/* A buffer grows, and pointers into it are moved by the distance between the two copies. */
#include <stillpoint.h>

struct buffer { u8 *start, *mark, *cursor, *end; };

static __attribute__((noinline)) void grow(struct buffer *buffer)
{
    u64 size = buffer->end - buffer->start;
    u8 *larger = memcpy(gc_alloc(2 * size), buffer->start, size);
    s64 distance = larger - buffer->start;

    buffer->mark += distance;
    buffer->cursor = larger + (buffer->cursor - buffer->start);
    buffer->start = larger;
    buffer->end = larger + 2 * size;
}

u64 entry(u8 *mem, u64 len)
{
    u8 *first = gc_alloc(2);
    struct buffer buffer = {first, first, first, first + 2};
    u64 hash = 0;

    for (u32 i = 0; i < 200; i++) {
        if (buffer.cursor == buffer.end)
            grow(&buffer);
        if (i % 7 == 0)
            buffer.mark = buffer.cursor;
        *buffer.cursor++ = i;
        hash = hash * 3 + *buffer.mark;
    }
    return hash;
}
