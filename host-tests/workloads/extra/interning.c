/* Strings are built, hashed and interned in an open-addressed table, with the memory functions. */
#include <stillpoint.h>

struct symbol {
    u8 *text;
    u32 length, hash;
    u64 uses;
};

static struct symbol **table;
static u64 count;

static u64 rng_state = 31;

static u32 next_random(void)
{
    rng_state = rng_state * 6364136223846793005ull + 1442695040888963407ull;
    return rng_state >> 32;
}

static struct symbol **find(const u8 *text, u32 length, u32 hash)
{
    u64 mask = gc_len(table) - 1, at = hash & mask;

    for (; table[at]; at = (at + 1) & mask) {
        if (table[at]->hash == hash && table[at]->length == length && !memcmp(table[at]->text, text, length))
            break;
    }
    return &table[at];
}

static void grow(void)
{
    struct symbol **old = table;

    table = gc_new_array(struct symbol *, 2 * gc_len(old));
    for (u64 i = 0; i < gc_len(old); i++) {
        if (old[i])
            *find(old[i]->text, old[i]->length, old[i]->hash) = old[i];
    }
}

static struct symbol *intern(const u8 *text, u32 length)
{
    u32 hash = 2166136261u;

    for (u32 i = 0; i < length; i++)
        hash = (hash ^ text[i]) * 16777619;

    struct symbol **slot = find(text, length, hash), *symbol = *slot;

    if (!symbol) {
        symbol = *slot = gc_new(struct symbol);
        *symbol = (struct symbol){ memcpy(gc_new_array(u8, length), text, length), length, hash };
        if (2 * ++count > gc_len(table))
            grow();
    }
    return symbol;
}

u64 entry(u8 *mem, u64 len)
{
    u64 result = 0;

    table = gc_new_array(struct symbol *, 16);
    for (u32 i = 0; i < 4096; i++)
        mem[i] = 'a' + next_random() % 26;
    for (u32 i = 0; i < 2000000; i++) {
        u32 r = next_random(), first = 2 + r % 7, second = 1 + (r >> 8) % 5;
        u8 *text = gc_new_array(u8, first + second);

        memcpy(text, mem + (r >> 12) % 64 * 16, first);
        memcpy(text + first, mem + (r >> 24) % 8 * 32, second);
        result = result * 31 + ++intern(text, first + second)->uses;
    }
    return result + count;
}
