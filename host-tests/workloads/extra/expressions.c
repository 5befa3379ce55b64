/* Expression trees with tagged unions are built, rewritten and evaluated through a table of functions. */
#include <stillpoint.h>

enum kind { NUMBER, VARIABLE, SUM, PRODUCT };

struct expression {
    enum kind kind;

    union {
        u64 number;

        struct {
            struct expression *left, *right;
        };
    };
};

static u64 rng_state = 31;

static u32 next_random(void)
{
    rng_state = rng_state * 6364136223846793005ull + 1442695040888963407ull;
    return rng_state >> 32;
}

static struct expression *leaf(enum kind kind, u64 number)
{
    struct expression *e = gc_new(struct expression);

    e->kind = kind;
    e->number = number;
    return e;
}

static struct expression *pair(enum kind kind, struct expression *left, struct expression *right)
{
    struct expression *e = gc_new(struct expression);

    e->kind = kind;
    e->left = left;
    e->right = right;
    return e;
}

static struct expression *build(u32 depth)
{
    u32 r = next_random();

    if (!depth)
        return leaf(r & 1 ? NUMBER : VARIABLE, r >> 8);

    struct expression *left = build(depth - 1);

    return pair(r & 1 ? SUM : PRODUCT, left, build(depth - 1));
}

static struct expression *derive(struct expression *e)
{
    if (e->kind < SUM)
        return leaf(NUMBER, e->kind == VARIABLE);
    if (e->kind == SUM)
        return pair(SUM, derive(e->left), derive(e->right));
    return pair(SUM, pair(PRODUCT, derive(e->left), e->right), pair(PRODUCT, e->left, derive(e->right)));
}

static u64 evaluate(const struct expression *e, u64 x);

static u64 number(const struct expression *e, u64 x)
{
    return e->number;
}

static u64 variable(const struct expression *e, u64 x)
{
    return x;
}

static u64 sum(const struct expression *e, u64 x)
{
    return evaluate(e->left, x) + evaluate(e->right, x);
}

static u64 product(const struct expression *e, u64 x)
{
    return evaluate(e->left, x) * evaluate(e->right, x);
}

static u64 evaluate(const struct expression *e, u64 x)
{
    static u64 (*const rules[])(const struct expression *, u64) = { number, variable, sum, product };

    return rules[e->kind](e, x);
}

u64 entry(u8 *mem, u64 len)
{
    u64 result = 0;

    for (u32 i = 0; i < 2000; i++)
        result = result * 31 + evaluate(derive(build(8)), i);
    return result;
}
