/* Managed eBPF. Build with: clang -target bpf -O2 -g -fno-builtin -c
 *
 * Every access is checked, and nothing is ever freed by hand. A program starts at
 *
 *     u64 entry(u8 *mem, u64 len);
 */
#ifndef STILLPOINT_H
#define STILLPOINT_H

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;

#ifndef NULL
#define NULL ((void *)0)
#endif

/* The heap. Objects are zeroed and 8-aligned. With these, running out of memory is a fault. */

/* `nomerge` keeps allocation sites apart, so that each gets its own layout. */
void *gc_calloc(u64 size, u64 count) __attribute__((nomerge));

/* The element count of the heap object that `pointer` points into. */
u64 gc_len(const void *pointer) __attribute__((pure));

/* The bytes from `pointer` to the end of its heap object. */
u64 gc_size(const void *pointer) __attribute__((pure));

#define gc_new(T) ((__typeof__(T) *)gc_calloc(sizeof(T), 1))
#define gc_new_array(T, n) ((__typeof__(T) *)gc_calloc(sizeof(T), (n)))
#define gc_alloc(n) gc_calloc(1, (n))

/* The same, but they give NULL if there is no room. */

void *gc_try_calloc(u64 size, u64 count) __attribute__((nomerge));

#define gc_try_new(T) ((__typeof__(T) *)gc_try_calloc(sizeof(T), 1))
#define gc_try_new_array(T, n) ((__typeof__(T) *)gc_try_calloc(sizeof(T), (n)))
#define gc_try_alloc(n) gc_try_calloc(1, (n))

/* About how many bytes of objects still fit. Garbage counts as taken, so if that leaves fewer than
 * `wanted`, it collects first: for a short while, or one in proportion to `wanted`. In a large heap
 * it may take several calls until what has died is counted. */
u64 gc_room(u64 wanted);

/* The same with no garbage counted, which may take a full collection, however long. */
#define gc_available() gc_room(~0ULL)

/* Copies carry pointers along, and their ranges may overlap. */

void *memcpy(void *to, const void *from, __SIZE_TYPE__ n);
void *memmove(void *to, const void *from, __SIZE_TYPE__ n);
void *memset(void *to, int byte, __SIZE_TYPE__ n);
int memcmp(const void *left, const void *right, __SIZE_TYPE__ n);

/* Helpers, with Linux's numbers. <bpf/bpf_helpers.h> takes their place if it is included first. */
#ifndef __BPF_HELPERS__

static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const bpf_map_update_elem)(void *map, const void *key, const void *value,
                                         u64 flags) = (void *)2;
static long (*const bpf_map_delete_elem)(void *map, const void *key) = (void *)3;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static long (*const bpf_trace_printk)(const char *format, u32 size, ...) = (void *)6;
static u32 (*const bpf_get_prandom_u32)(void) = (void *)7;
static u32 (*const bpf_get_smp_processor_id)(void) = (void *)8;

/* Prints a string literal with up to three of %d, %u, %x, %p, %pI4, %c and %s. %ld is 64-bit. */
#define bpf_printk(format, ...) bpf_trace_printk("" format, sizeof(format), ##__VA_ARGS__)

#endif

/* Maps and XDP, for a program that defines STILLPOINT_XDP instead of including Linux's headers. */
#ifdef STILLPOINT_XDP

#define SEC(name) __attribute__((section(name), used))
#define __uint(name, value) int (*name)[value]
#define __type(name, type) __typeof__(type) *name

enum {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PERCPU_HASH = 5,
    BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_LRU_HASH = 9,
    BPF_MAP_TYPE_LRU_PERCPU_HASH = 10,
};

enum { BPF_ANY, BPF_NOEXIST, BPF_EXIST };

enum xdp_action { XDP_ABORTED, XDP_DROP, XDP_PASS, XDP_TX, XDP_REDIRECT };

/* What a SEC("xdp") function gets. The packet is (u8 *)(long)data up to (u8 *)(long)data_end. */
struct xdp_md {
    u32 data;
    u32 data_end;
    u32 data_meta;
    u32 ingress_ifindex;
    u32 rx_queue_index;
    u32 egress_ifindex;
};

#endif
#endif
