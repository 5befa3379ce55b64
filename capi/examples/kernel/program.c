/* Passes a million numbers through a queue of a thousand nodes, and adds up those that leave it. */
#include <stillpoint.h>

struct node {
    struct node *next;
    u64 number;
};

u64 entry(u8 *mem, u64 len)
{
    struct node *head = gc_new(struct node), *tail = head;
    u64 sum = 0;

    for (u64 number = 1; number <= 1000000; number++) {
        tail = tail->next = gc_new(struct node);
        tail->number = number;
        if (number > 1000) {
            head = head->next;
            sum += head->number;
        }
    }
    return sum;
}
