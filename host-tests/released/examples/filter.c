#define STILLPOINT_XDP
#include <stillpoint.h>

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __type(key, u8);
    __type(value, u64);
    __uint(max_entries, 16);
} blocked SEC(".maps");

SEC("xdp") int filter(struct xdp_md *md)
{
    u8 *data = (u8 *)(long)md->data, *end = (u8 *)(long)md->data_end;
    u64 *drops = data < end ? bpf_map_lookup_elem(&blocked, data) : NULL;

    if (!drops)
        return XDP_PASS;
    ++*drops;
    return XDP_DROP;
}
