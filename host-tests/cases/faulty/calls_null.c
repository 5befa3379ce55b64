/* Must stop with: null pointer */
#include <stillpoint.h>

struct ops { u64 (*run)(void); };

u64 entry(u8 *mem, u64 len)
{
    return gc_new(struct ops)->run();
}
