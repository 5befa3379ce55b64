/* Tail calls, maps of maps, loops with a callback, legacy packet loads and CO-RE. Each program takes its orders
 * from the first bytes of the frame. */
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define TABLE(kind, entries) \
    __uint(type, BPF_MAP_TYPE_##kind); __uint(max_entries, entries); __type(key, __u32)

#define READ_ORDERS(md)                                           \
    __u8 *orders = (void *)(long)(md)->data;                      \
    if (orders + 14 > (__u8 *)(long)(md)->data_end) return 1000

int again(struct xdp_md *), last(struct xdp_md *), nested(struct xdp_md *);

struct {
    TABLE(PROG_ARRAY, 5);
    __array(values, int(struct xdp_md *));
} programs SEC(".maps") = {.values = {again, last, nested}};

/* Counts its runs in the frame, and goes on to whichever program the next order names. */
SEC("xdp") int again(struct xdp_md *md) {
    READ_ORDERS(md);
    bpf_tail_call(md, &programs, *(__u32 *)orders >> 8 * (orders[13]++ & 3) & 0xff);
    return 1;
}

SEC("xdp") int last(struct xdp_md *md) { return 2; }

static __noinline int subprogram(struct xdp_md *md, __u32 index) {
    bpf_tail_call(md, &programs, index);
    return index + 3;
}

SEC("xdp") int nested(struct xdp_md *md) {
    READ_ORDERS(md);
    __u32 first = orders[4], second = orders[5];
    orders[12]++;
    int result = subprogram(md, first);
    return 7 * result + subprogram(md, second);
}

struct counts {
    TABLE(HASH, 3);
    __type(value, __u64);
} red SEC(".maps"), green SEC(".maps"), fallback SEC(".maps");

struct {
    TABLE(ARRAY_OF_MAPS, 3);
    __array(values, struct counts);
} by_index SEC(".maps") = {.values = {[0] = &red, [2] = &green}};

struct {
    TABLE(HASH_OF_MAPS, 2);
    __array(values, struct counts);
} by_hash SEC(".maps") = {.values = {[1] = &green, [4] = &red}};

SEC("xdp") int inner(struct xdp_md *md) {
    READ_ORDERS(md);
    __u32 outer_key = orders[1], key = orders[2];
    __u64 one = 1, *count;
    void *map = orders[0] & 1 ? bpf_map_lookup_elem(&by_index, &outer_key) : bpf_map_lookup_elem(&by_hash, &outer_key);
    if (!map) map = &fallback;
    if (orders[3] == 0) return bpf_map_delete_elem(map, &key);
    if ((count = bpf_map_lookup_elem(map, &key))) return ++*count;
    return bpf_map_update_elem(map, &key, &one, BPF_NOEXIST);
}

struct {
    TABLE(PERCPU_ARRAY, 4);
    __type(value, __u64);
} sums SEC(".maps");

struct {
    TABLE(LRU_HASH, 1000);
    __type(value, __u64);
} recent SEC(".maps");

struct walk {
    __u32 stop, total;
};

static long add_index(__u32 index, struct walk *walk) {
    walk->total += index;
    return index == walk->stop;
}

static long add_to_value(void *map, __u32 *key, __u64 *value, struct walk *walk) {
    walk->total += *value += *key;
    return *key == walk->stop;
}

/* No order of a hash table's entries is promised, so this one never stops. */
static long remove_one(void *map, __u32 *key, __u64 *value, struct walk *walk) {
    walk->total += ++*value;
    if (*key == walk->stop) bpf_map_delete_elem(map, key);
    return 0;
}

SEC("xdp") int loops(struct xdp_md *md) {
    READ_ORDERS(md);
    struct walk walk = {.stop = orders[1]};
    __u32 key = orders[2];
    __u64 flags = orders[3] == 0, value = 5;
    long result;
    if (orders[0] < 2) {
        result = bpf_loop(orders[0] * (8 << 20) + key, add_index, &walk, flags);
    } else if (orders[0] == 2) {
        result = bpf_for_each_map_elem(&sums, add_to_value, &walk, flags);
    } else if (orders[0] == 3) {
        result = bpf_for_each_map_elem(&red, remove_one, &walk, flags);
    } else {
        bpf_map_update_elem(&recent, &key, &value, BPF_NOEXIST);
        result = bpf_for_each_map_elem(&recent, remove_one, &walk, flags);
    }
    *(__u32 *)(orders + 8) = walk.total;
    return result;
}

__u64 load_byte(void *skb, __u64 offset) asm("llvm.bpf.load.byte");
__u64 load_half(void *skb, __u64 offset) asm("llvm.bpf.load.half");
__u64 load_word(void *skb, __u64 offset) asm("llvm.bpf.load.word");

/* The orders are behind the Ethernet and IPv4 headers, where a socket filter sees them too. */
static __always_inline int load(struct __sk_buff *skb) {
    enum { FROM_NETWORK = -0x100000 };
    int offset = load_word(skb, FROM_NETWORK + 20), size = load_byte(skb, FROM_NETWORK + 24);
    __u32 field = size == 1 ? load_byte(skb, offset) : size == 2 ? load_half(skb, offset) : load_word(skb, offset);
    return (field ^ load_half(skb, 6)) | 1 << 30;
}

SEC("tc") int load_in_tc(struct __sk_buff *skb) { return load(skb); }
SEC("socket") int load_in_socket(struct __sk_buff *skb) { return load(skb); }

struct iphdr___own {
    __u32 daddr;
    __u64 tot_len;
    __u8 version : 4, no_such_field;
} __attribute__((preserve_access_index));

SEC("xdp") int relocated(struct xdp_md *md) {
    struct iphdr___own *ip = (void *)(long)md->data + 14;
    if ((void *)ip + 20 > (void *)(long)md->data_end) return 0;
    if (bpf_core_field_exists(ip->no_such_field)) return ip->no_such_field;
    return ip->daddr + ip->tot_len + BPF_CORE_READ_BITFIELD(ip, version) + bpf_core_type_size(struct iphdr___own);
}

char LICENSE[] SEC("license") = "GPL";
