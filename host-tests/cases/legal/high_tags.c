/* Pointers hide under a tag in their high bits, as in a NaN. */
#include <stillpoint.h>

#define TAG 0xfffc000000000000ull

static u64 build(u32 depth, u64 number)
{
    if (!depth)
        return number;

    u64 *pair = gc_new_array(u64, 2);

    pair[0] = build(depth - 1, 2 * number);
    pair[1] = build(depth / 2, 2 * number + 1);
    return TAG | (u64)pair;
}

static u64 digest(u64 value)
{
    if ((value & TAG) != TAG)
        return value;

    u64 *pair = (u64 *)(value & ~TAG);

    return digest(pair[0]) * 3 + digest(pair[1]);
}

u64 entry(u8 *mem, u64 len)
{
    return digest(build(7, 1));
}
