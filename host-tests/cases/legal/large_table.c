/* A large global table and a large array, both old, are given young objects. */
#include <stillpoint.h>

static struct { u64 count; u64 *value; } table[1000];
static u64 *last;

u64 entry(u8 *mem, u64 len)
{
    u64 **array = gc_new_array(u64 *, 5000), sum = 0;

    for (u32 i = 0; i < 60; i++) {
        u32 at = (i * 331 + mem[i]) % 1000;

        last = table[at].value = gc_new(u64);
        *last = i + ++table[at].count;
        array[5 * at] = gc_new(u64);
        *array[5 * at] = 7 * i;
    }
    for (u32 i = 0; i < 60; i++)
        sum = sum * 3 + *table[i * 331 % 1000].value + *array[5 * (i * 331 % 1000)];
    return sum + *last;
}
