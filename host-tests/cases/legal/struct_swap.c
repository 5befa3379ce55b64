/* Structs of pointers and small fields are swapped and cleared by untyped word moves. */
#include <stillpoint.h>

struct entry { u32 a, b; u64 *value; u16 c, d; u32 e; };

static __attribute__((noinline)) void swap(struct entry *x, struct entry *y)
{
    struct entry saved = *x;

    *x = *y;
    *y = saved;
}

static __attribute__((noinline)) void clear(struct entry *x)
{
    *x = (struct entry){ 0 };
}

u64 entry(u8 *mem, u64 len)
{
    struct entry *table = gc_new_array(struct entry, 9);
    u64 sum = 0;

    for (u32 i = 0; i < 9; i++) {
        table[i] = (struct entry){ i, 2 * i, gc_new(u64), 3, 4, 5 };
        *table[i].value = 100 + i;
    }
    for (u32 i = 0; i < 9; i++)
        swap(&table[i], &table[(i * 4 + mem[i]) % 9]);
    clear(&table[2]);
    for (u32 i = 0; i < 9; i++)
        sum = sum * 11 + table[i].a + table[i].b + table[i].e + (table[i].value ? *table[i].value : 0);
    return sum;
}
