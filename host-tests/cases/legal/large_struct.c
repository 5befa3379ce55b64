/* A struct of more than 64 words has pointers at both ends. */
#include <stillpoint.h>

struct page { struct page *next; u64 words[100]; u64 *last; };

u64 entry(u8 *mem, u64 len)
{
    struct page *pages = NULL;
    u64 sum = 0;

    for (u64 i = 0; i < 12; i++) {
        struct page *page = gc_new(struct page);

        page->next = pages;
        page->words[(i * 9 + mem[i]) % 100] = 0x100000000000 + i;
        page->last = gc_new(u64);
        *page->last = i;
        pages = page;
    }
    for (; pages; pages = pages->next)
        sum = sum * 3 + pages->words[*pages->last * 9 % 100];
    return sum;
}
