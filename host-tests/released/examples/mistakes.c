/* Three mistakes, each of which would take down a kernel that ran this C as it is. */
#include <stillpoint.h>

struct link {
    struct link *next;
};

/* Writes one element past the end of an array. */
u64 overrun(u8 *mem, u64 len)
{
    u64 count = len % 7 + 6;
    u32 *squares = gc_new_array(u32, count);

    for (u64 i = 0; i <= count; i++)
        squares[i] = i * i;
    return squares[count / 2];
}

/* Takes a number for a pointer. */
u64 forge(void)
{
    return *(volatile u64 *)0xffffffff81000000;
}

/* Looks for the end of a list that is a ring. */
u64 spin(void)
{
    struct link *ring = gc_new(struct link);
    u64 length = 0;

    ring->next = ring;
    for (volatile struct link *link = ring; link; link = link->next)
        length++;
    return length;
}
