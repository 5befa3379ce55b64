/* Must stop with: out of bounds */
#include <stillpoint.h>

struct small { u64 kind; };
struct large { u64 kind, value; };

u64 entry(u8 *mem, u64 len)
{
    void *volatile object = gc_new(struct large);

    if (!mem[0])
        object = gc_new(struct small);
    return ((struct large *)object)->value;
}
