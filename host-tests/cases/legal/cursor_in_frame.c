/* Callees move a pointer that is kept in their caller's frame and points into it. */
#include <stillpoint.h>

struct reader { const u8 *at, *end; };

static __attribute__((noinline)) u64 number(struct reader *reader)
{
    u64 value = 0;

    while (reader->at < reader->end && *reader->at != ',')
        value = value * 10 + *reader->at++ - '0';
    reader->at++;
    return value;
}

u64 entry(u8 *mem, u64 len)
{
    u8 text[] = "12,345,6,7890";
    struct reader reader = { text, text + sizeof text - 1 };
    u64 sum = mem[0];

    while (reader.at < reader.end)
        sum = sum * 3 + number(&reader);
    return sum;
}
