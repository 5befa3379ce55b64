/* Counts UDP packets for each CPU, and leaves garbage behind. */
#define STILLPOINT_XDP
#include <stillpoint.h>

#ifndef COUNTERS
#define COUNTERS 1
#endif

enum { PROTOCOL = 23, UDP = 17 };

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, COUNTERS);
    __type(key, u32);
    __type(value, u64);
} packets SEC(".maps");

static struct link {
    struct link *next;
} *volatile list;

static u64 *counter(void)
{
    return bpf_map_lookup_elem(&packets, &(u32){ 0 });
}

SEC("xdp") int count(struct xdp_md *context)
{
    u8 *frame = (u8 *)(long)context->data;

    list = gc_new(struct link);
    *counter() += frame[PROTOCOL] == UDP;
    return XDP_PASS;
}

/* Those of the CPU that it runs on. */
u64 counted(void)
{
    return *counter();
}

/* Takes long between reading the count and writing it. */
u64 dawdle(void)
{
    volatile u64 *count = counter(), old = *count;

    for (volatile u32 i = 0; i < 1000; i++)
        ;
    return *count = old;
}

/* Keeps a list until it has grown old, and then lets go of it. */
u64 litter(void)
{
    for (u32 i = 0; i < 60000; i++) {
        struct link *link = gc_new(struct link);

        link->next = list;
        list = link;
    }
    list = NULL;
    return 0;
}
