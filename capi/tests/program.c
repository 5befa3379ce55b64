/* The managed program that host.c loads. */
#define STILLPOINT_XDP
#include <stillpoint.h>

u64 fill(u8 *bytes, u64 len);
void *cons(u64 number, void *next);
static u64 (*const add)(u64, u64) = (void *)100;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, u64);
} table SEC(".maps");

static struct node {
    struct node *next;
    u64 number;
} *list;

/* Has the host fill in mem[0] bytes of a new node's number, and adds up the list. */
u64 push(u8 *mem, u64 len)
{
    struct node *node = gc_new(struct node);
    u64 sum = 0;

    fill((u8 *)&node->number, mem[0]);
    node->next = list;
    for (list = node; node; node = node->next)
        sum = add(sum, node->number);
    return sum;
}

u64 count(u8 *mem, u64 len)
{
    u32 key = 7;
    u64 *value = bpf_map_lookup_elem(&table, &key);

    bpf_printk("now %d", bpf_ktime_get_ns());
    return ++*value;
}

u64 spin(volatile u8 *mem, u64 len)
{
    for (;;)
        mem[0]++;
}

/* Has the host make a list of the numbers up to mem[0], and reads them as digits. */
u64 digits(u8 *mem, u64 len)
{
    struct node *node = NULL;
    u64 sum = 0;

    for (u64 number = 1; number <= mem[0]; number++)
        node = cons(number, node);
    for (; node; node = node->next)
        sum = 10 * sum + node->number;
    return sum;
}

const volatile u32 step = 1;
u64 counted;

struct xdp_md___queue {
    u32 rx_queue_index;
} __attribute__((preserve_access_index));

/* The host chooses the step, and CO-RE the offset. */
u64 count_by_step(u8 *mem, u64 len)
{
    return counted += step * __builtin_preserve_field_info(((struct xdp_md___queue *)0)->rx_queue_index, 0);
}

/* The host gives it a size. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, u32);
    __type(value, u64);
} unsized SEC(".maps");
