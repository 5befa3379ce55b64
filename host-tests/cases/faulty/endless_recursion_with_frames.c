/* Must stop with: stack overflow */
#include <stillpoint.h>

struct scope { struct scope *up; u64 *value; };

static __attribute__((noinline)) u64 descend(struct scope *up, volatile u8 *mem)
{
    struct scope scope = { up, up->value };

    return *mem ? *scope.value : descend(&scope, mem) + *scope.up->value;
}

u64 entry(u8 *mem, u64 len)
{
    return descend(&(struct scope){ NULL, gc_new(u64) }, mem);
}
