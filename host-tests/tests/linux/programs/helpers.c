/* Programs that call whichever helpers the map `steps` lists, and report what came of each in `reports`. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

enum { STEPS = 6, DATA = 64 };

struct step {
    __u64 helper, a, b, c, d;
    __u8 data[DATA];
};

struct report {
    __u32 helper;
    __u32 state[9];
    __s64 result;
    __u8 data[DATA];
};

struct prefix {
    __u32 len;
    __u8 bits[9];
} __attribute__((packed));

struct guarded {
    __u32 before;
    struct bpf_spin_lock lock;
    __u32 after;
};

#define MAP(name, kind, entries, ...) \
    struct {                          \
        __uint(type, BPF_MAP_TYPE_##kind); \
        __uint(max_entries, entries); \
        __VA_ARGS__                   \
    } name SEC(".maps")
#define OF(key_type, value_type) __type(key, key_type); __type(value, value_type);

MAP(steps, ARRAY, STEPS, OF(__u32, struct step));
MAP(reports, RINGBUF, 4096);
MAP(ring, RINGBUF, 4096);
MAP(samples, PERF_EVENT_ARRAY, 2, OF(__u32, __u32));
MAP(devices, DEVMAP, 4, OF(__u32, __u32));
MAP(hashed_devices, DEVMAP_HASH, 2, OF(__u32, __u32));
MAP(cpus, CPUMAP, 2, OF(__u32, __u32));
MAP(sockets, XSKMAP, 4, OF(__u32, __u32));
MAP(prefixes, LPM_TRIE, 24, OF(struct prefix, __u64) __uint(map_flags, BPF_F_NO_PREALLOC););
MAP(queue, QUEUE, 3, __type(value, __u64););
MAP(stack, STACK, 3, __type(value, __u64););
MAP(guarded_array, ARRAY, 2, OF(__u32, struct guarded));
MAP(guarded_hash, HASH, 2, OF(__u32, struct guarded));
MAP(per_cpu, PERCPU_ARRAY, 2, OF(__u32, __u64));
MAP(large, ARRAY, 1, OF(__u32, __u8[4200]));

/* `value`, between bounds that Linux's verifier can see. */
static __always_inline __u64 within(__u64 value, const __u64 least, const __u64 most) {
    asm volatile("if %0 <= %2 goto +1; %0 = %2; if %0 >= %1 goto +1; %0 = %1" : "+r"(value) : "i"(least), "i"(most));
    return value;
}

static __always_inline __u8 *large_bytes(void) { return bpf_map_lookup_elem(&large, &(__u32){0}); }

/* Defines a program from its function for one step, which starts with a copy of the step's data. */
#define PROGRAM(section, name, context_type)                            \
    SEC(section) int run_##name(context_type *context) {                      \
        for (__u32 i = 0; i < STEPS; i++) {                             \
            struct step *step = bpf_map_lookup_elem(&steps, &(__u32){i}); \
            if (!step || !step->helper) break;                          \
            struct report report = {step->helper};                      \
            __builtin_memcpy(report.data, step->data, DATA);            \
            report.result = name##_step(context, step, report.data);    \
            name##_state(context, report.state);                        \
            bpf_ringbuf_output(&reports, &report, sizeof report, 0);    \
        }                                                               \
        return 2;                                                       \
    }

static __noinline long xdp_step(struct xdp_md *xdp, struct step *it, __u8 *data) {
    __u8 *bytes = large_bytes();
    __u32 *found, key = it->a;
    if (!bytes) return 0;
    switch (it->helper) {
    case BPF_FUNC_map_lookup_elem:
        if (it->b == 2) {
            struct bpf_xdp_sock *socket = bpf_map_lookup_elem(&sockets, &key);
            return socket ? (long)socket->queue_id : -1;
        }
        found = it->b ? bpf_map_lookup_elem(&hashed_devices, &key) : bpf_map_lookup_elem(&devices, &key);
        return found ? (long)*found : -1;
    case BPF_FUNC_redirect: return bpf_redirect(it->a, it->b);
    case BPF_FUNC_perf_event_output: return bpf_perf_event_output(xdp, &samples, it->a, data, within(it->b, 0, DATA));
    case BPF_FUNC_csum_diff:
        __builtin_memcpy(bytes, data, DATA);
        return bpf_csum_diff((void *)bytes, within(it->a, 0, 600), (void *)bytes + 8, within(it->b, 0, 600), it->c);
    case BPF_FUNC_xdp_adjust_head: return bpf_xdp_adjust_head(xdp, it->a);
    case BPF_FUNC_xdp_adjust_meta: return bpf_xdp_adjust_meta(xdp, it->a);
    case BPF_FUNC_xdp_adjust_tail: return bpf_xdp_adjust_tail(xdp, it->a);
    case BPF_FUNC_redirect_map:
        if (it->c == 0) return bpf_redirect_map(&devices, it->a, it->b);
        if (it->c == 1) return bpf_redirect_map(&hashed_devices, it->a, it->b);
        return it->c == 2 ? bpf_redirect_map(&cpus, it->a, it->b) : bpf_redirect_map(&sockets, it->a, it->b);
    case BPF_FUNC_fib_lookup: return bpf_fib_lookup(xdp, (void *)data, within(it->a, 1, DATA), it->b);
    case BPF_FUNC_xdp_get_buff_len: return bpf_xdp_get_buff_len(xdp);
    case BPF_FUNC_xdp_load_bytes: return bpf_xdp_load_bytes(xdp, it->a, data, within(it->b, 1, DATA));
    case BPF_FUNC_xdp_store_bytes: return bpf_xdp_store_bytes(xdp, it->a, data, within(it->b, 1, DATA));
    }
    return 0;
}

static __always_inline void xdp_state(struct xdp_md *xdp, __u32 *state) {
    __u8 *metadata = (__u8 *)(long)xdp->data_meta, *data = (__u8 *)(long)xdp->data, *end = (__u8 *)(long)xdp->data_end;
    state[0] = end - data;
    state[1] = data - metadata;
    if (metadata + 4 <= data) state[2] = ++*(__u32 *)metadata;
    if (data + 20 <= end) state[3] = ++data[19];
    state[4] = xdp->ingress_ifindex;
    state[5] = xdp->rx_queue_index;
}

PROGRAM("xdp", xdp, struct xdp_md)

/* Linux's hashes are random, and the steps set only small ones. */
static __always_inline __u32 known_part(__u32 hash) { return hash < 256 ? hash : 256; }

static __always_inline long socket_step(struct __sk_buff *skb, struct step *it, __u8 *data) {
    switch (it->helper) {
    case BPF_FUNC_perf_event_output: return bpf_perf_event_output(skb, &samples, it->a, data, within(it->b, 0, DATA));
    case BPF_FUNC_skb_load_bytes: return bpf_skb_load_bytes(skb, it->a, data, within(it->b, 1, DATA));
    case BPF_FUNC_skb_load_bytes_relative: return bpf_skb_load_bytes_relative(skb, it->a, data, within(it->b, 1, DATA), it->c);
    }
    return 0;
}

static __always_inline void socket_state(struct __sk_buff *skb, __u32 *state) {
    state[0] = skb->len;
    state[1] = skb->protocol | skb->pkt_type << 16 | skb->vlan_present << 24;
    state[2] = skb->vlan_tci | skb->vlan_proto << 16;
    state[3] = known_part(skb->hash);
    state[4] = skb->ifindex | skb->ingress_ifindex << 8 | skb->queue_mapping << 16;
    state[5] = skb->mark + skb->priority + skb->tc_index + skb->napi_id + skb->gso_segs + skb->gso_size + skb->cb[4]++;
}

PROGRAM("socket", socket, struct __sk_buff)

static __noinline long tc_step(struct __sk_buff *skb, struct step *it, __u8 *data) {
    __u8 *bytes = large_bytes();
    if (!bytes) return 0;
    switch (it->helper) {
    case BPF_FUNC_skb_store_bytes: return bpf_skb_store_bytes(skb, it->a, data, within(it->b, 1, DATA), it->c);
    case BPF_FUNC_l3_csum_replace: return bpf_l3_csum_replace(skb, it->a, it->b, it->c, it->d);
    case BPF_FUNC_l4_csum_replace: return bpf_l4_csum_replace(skb, it->a, it->b, it->c, it->d);
    case BPF_FUNC_clone_redirect: return bpf_clone_redirect(skb, it->a, it->b);
    case BPF_FUNC_skb_vlan_push: return bpf_skb_vlan_push(skb, it->a, it->b);
    case BPF_FUNC_skb_vlan_pop: return bpf_skb_vlan_pop(skb);
    case BPF_FUNC_skb_get_tunnel_key: return bpf_skb_get_tunnel_key(skb, (void *)data, within(it->a, 1, DATA), it->b);
    case BPF_FUNC_skb_set_tunnel_key: return bpf_skb_set_tunnel_key(skb, (void *)data, within(it->a, 1, DATA), it->b);
    case BPF_FUNC_redirect: return bpf_redirect(it->a, it->b);
    case BPF_FUNC_skb_get_tunnel_opt: return bpf_skb_get_tunnel_opt(skb, data, within(it->a, 1, DATA));
    case BPF_FUNC_skb_set_tunnel_opt:
        __builtin_memcpy(bytes, data, DATA);
        return bpf_skb_set_tunnel_opt(skb, bytes, within(it->a, 1, 300));
    case BPF_FUNC_skb_change_proto: return bpf_skb_change_proto(skb, it->a, it->b);
    case BPF_FUNC_skb_change_type: return bpf_skb_change_type(skb, it->a);
    case BPF_FUNC_get_hash_recalc: return known_part(bpf_get_hash_recalc(skb));
    case BPF_FUNC_skb_change_tail: return bpf_skb_change_tail(skb, it->a, it->b);
    case BPF_FUNC_skb_pull_data: return bpf_skb_pull_data(skb, it->a);
    case BPF_FUNC_csum_update: return bpf_csum_update(skb, it->a);
    case BPF_FUNC_set_hash_invalid: return bpf_set_hash_invalid(skb), 0;
    case BPF_FUNC_skb_change_head: return bpf_skb_change_head(skb, it->a, it->b);
    case BPF_FUNC_set_hash: return bpf_set_hash(skb, it->a);
    case BPF_FUNC_skb_adjust_room: return bpf_skb_adjust_room(skb, it->a, it->b, it->c);
    case BPF_FUNC_fib_lookup: return bpf_fib_lookup(skb, (void *)data, within(it->a, 1, DATA), it->b);
    case BPF_FUNC_csum_level: return bpf_csum_level(skb, it->a);
    case BPF_FUNC_redirect_neigh: return bpf_redirect_neigh(it->a, (void *)data, within(it->b, 0, DATA), it->c);
    case BPF_FUNC_redirect_peer: return bpf_redirect_peer(it->a, it->b);
    }
    return socket_step(skb, it, data);
}

static __always_inline void tc_state(struct __sk_buff *skb, __u32 *state) {
    __u8 *data = (__u8 *)(long)skb->data, *end = (__u8 *)(long)skb->data_end;
    socket_state(skb, state);
    state[6] = end - data;
    if (data + 40 <= end) state[7] = ++data[39];
    state[8] = skb->wire_len + skb->tstamp++ + skb->tc_classid++ + ((__u8 *)(long)skb->data_meta == data);
    skb->mark += 3;
    skb->priority += 5;
    skb->tc_index += 7;
    skb->queue_mapping += 1;
}

PROGRAM("tc", tc, struct __sk_buff)

/* Two records at once, of which `step` says how each ends. The second is committed first. */
static __always_inline long reserve(struct step *it) {
    __u64 *small = bpf_ringbuf_reserve(&ring, 12, it->a);
    if (!small) return 0;
    __u8 *big = bpf_ringbuf_reserve(&ring, 1500, 0);
    *small = it->d;
    ((__u32 *)small)[2] = 7;
    if (big) {
        for (int i = 0; i < 1500; i++) big[i] = i + it->d;
        it->b ? bpf_ringbuf_submit(big, it->b >> 1) : bpf_ringbuf_discard(big, 0);
    }
    it->c ? bpf_ringbuf_submit(small, 0) : bpf_ringbuf_discard(small, 0);
    return big ? 2 : 1;
}

static __always_inline long count_under_lock(struct guarded *value) {
    if (!value) return -1;
    bpf_spin_lock(&value->lock);
    long sum = ++value->before + value->after;
    bpf_spin_unlock(&value->lock);
    return sum;
}

static __noinline long maps_step(struct xdp_md *xdp, struct step *it, __u8 *data) {
    __u8 *bytes = large_bytes();
    __u64 *found;
    __u32 key = it->a;
    if (!bytes) return 0;
    switch (it->helper) {
    case BPF_FUNC_map_lookup_elem: return (found = bpf_map_lookup_elem(&prefixes, data)) ? (long)++*found : -1;
    case BPF_FUNC_map_update_elem: return bpf_map_update_elem(&prefixes, data, &it->a, it->b);
    case BPF_FUNC_map_delete_elem: return bpf_map_delete_elem(&prefixes, data);
    case BPF_FUNC_map_push_elem: return it->a ? bpf_map_push_elem(&stack, data, it->b) : bpf_map_push_elem(&queue, data, it->b);
    case BPF_FUNC_map_pop_elem: return it->a ? bpf_map_pop_elem(&stack, data) : bpf_map_pop_elem(&queue, data);
    case BPF_FUNC_map_peek_elem: return it->a ? bpf_map_peek_elem(&stack, data) : bpf_map_peek_elem(&queue, data);
    case BPF_FUNC_spin_lock:
        if (it->b) return count_under_lock(bpf_map_lookup_elem(&guarded_hash, &key));
        return count_under_lock(bpf_map_lookup_elem(&guarded_array, &key));
    /* This one stands for an update that may take the lock. */
    case BPF_FUNC_spin_unlock:
        return it->b ? bpf_map_update_elem(&guarded_hash, &key, data, it->c) : bpf_map_update_elem(&guarded_array, &key, data, it->c);
    case BPF_FUNC_ringbuf_output:
        __builtin_memcpy(bytes, data, DATA);
        return bpf_ringbuf_output(&ring, bytes, within(it->a, 0, 4200), it->b);
    case BPF_FUNC_ringbuf_reserve: return reserve(it);
    case BPF_FUNC_ringbuf_query: return bpf_ringbuf_query(&ring, it->a);
    case BPF_FUNC_map_lookup_percpu_elem: return (found = bpf_map_lookup_percpu_elem(&per_cpu, &key, it->b)) ? (long)++*found : -1;
    }
    return 0;
}

static __always_inline void maps_state(struct xdp_md *xdp, __u32 *state) {}

PROGRAM("xdp", maps, struct xdp_md)

static const char numbers[] = "%d|%-6x|%05lld|%c", strings[] = "%s=%8s %pI4 %%", wide[] = "%1500d|%-1100u|%s";
static const char word[] = "still", invalid[] = "%d %q";

static __always_inline long format(struct step *it, __u8 *data, __u8 *bytes) {
    __u64 of_numbers[] = {it->c, it->c, it->c, it->d}, of_strings[] = {(long)word, (long)it->data, (long)it->data};
    if (it->helper == BPF_FUNC_trace_vprintk) {
        if (it->a == 0) return bpf_trace_vprintk(invalid, sizeof invalid, of_numbers, 16);
        return bpf_trace_vprintk(numbers, sizeof numbers, of_numbers, within(it->b, 0, sizeof of_numbers));
    }
    if (it->a == 0) return bpf_snprintf((char *)data, within(it->b, 0, DATA), numbers, of_numbers, sizeof of_numbers);
    if (it->a == 1) return bpf_snprintf((char *)data, within(it->b, 0, DATA), strings, of_strings, sizeof of_strings);
    of_numbers[2] = (long)word;
    long result = bpf_snprintf((char *)bytes, within(it->b * 50, 0, 4200), wide, of_numbers, 24);
    __builtin_memcpy(data, bytes + 1480, DATA / 2);
    __builtin_memcpy(data + DATA / 2, bytes + 2592, DATA / 2);
    return result;
}

static __noinline long text_step(struct xdp_md *xdp, struct step *it, __u8 *data) {
    __u8 *bytes = large_bytes();
    /* Either an object of the program's, or a number. */
    void *source = it->b == 1 ? it->data : (void *)it->b;
    __u64 now = bpf_ktime_get_ns();
    if (!bytes) return 0;
    switch (it->helper) {
    case BPF_FUNC_strtol: return bpf_strtol((char *)it->data, within(it->a, 1, DATA), it->b, (long *)data);
    case BPF_FUNC_strtoul: return bpf_strtoul((char *)it->data, within(it->a, 1, DATA), it->b, (unsigned long *)data);
    case BPF_FUNC_probe_read_kernel: return bpf_probe_read_kernel(data + 8, within(it->a, 0, DATA - 8), source);
    case BPF_FUNC_probe_read_kernel_str: return bpf_probe_read_kernel_str(data + 8, within(it->a, 0, DATA - 8), source);
    case BPF_FUNC_snprintf:
    case BPF_FUNC_trace_vprintk: return format(it, data, bytes);
    case BPF_FUNC_strncmp: return bpf_strncmp((char *)data, within(it->a, 1, DATA), word);
    /* Of the clocks, only how they stand to each other is the same in each run. The test `bpf` has their values. */
    case BPF_FUNC_jiffies64: return now = bpf_jiffies64(), now <= bpf_jiffies64();
    case BPF_FUNC_ktime_get_boot_ns: return now <= bpf_ktime_get_boot_ns() && (now = bpf_ktime_get_boot_ns(), now <= bpf_ktime_get_ns());
    case BPF_FUNC_ktime_get_coarse_ns: return now = bpf_ktime_get_coarse_ns(), now <= bpf_ktime_get_ns();
    case BPF_FUNC_ktime_get_tai_ns: return bpf_ktime_get_tai_ns() >= now;
    }
    return 0;
}

static __always_inline void text_state(struct xdp_md *xdp, __u32 *state) {}

PROGRAM("xdp", text, struct xdp_md)

char _license[] SEC("license") = "Dual MIT/GPL";
