/* Edit distances between pieces of a text, with the row of the table on the stack. */
#include <stillpoint.h>

#define LONGEST 60

static u64 rng_state = 31;

static u32 next_random(void)
{
    rng_state = rng_state * 6364136223846793005ull + 1442695040888963407ull;
    return rng_state >> 32;
}

static __attribute__((noinline)) u32 distance(const u8 *a, u32 m, const u8 *b, u32 n)
{
    u32 row[LONGEST + 1];

    for (u32 j = 0; j <= n; j++)
        row[j] = j;
    for (u32 i = 0; i < m; i++) {
        u32 diagonal = row[0]++;

        for (u32 j = 0; j < n; j++) {
            u32 best = diagonal + (a[i] != b[j]);

            diagonal = row[j + 1];
            best = diagonal + 1 < best ? diagonal + 1 : best;
            row[j + 1] = row[j] + 1 < best ? row[j] + 1 : best;
        }
    }
    return row[n];
}

u64 entry(u8 *mem, u64 len)
{
    u64 result = 0;

    if (len < 65536 + LONGEST)
        return 0;
    for (u32 i = 0; i < 65536 + LONGEST; i++)
        mem[i] = 'a' + next_random() % 4;
    for (u32 i = 0; i < 40000; i++) {
        u32 r = next_random(), s = next_random();

        result = result * 31 + distance(mem + (u16)r, 20 + (r >> 16) % 41, mem + (u16)s, 20 + (s >> 16) % 41);
    }
    return result;
}
