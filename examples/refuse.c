/* Refuses every UDP datagram, with the ICMP message "port unreachable", and passes all else.
 *
 * The message quotes the datagram, so the packet grows by two headers at its start. Each refusal is
 * also an event for the host. The helpers and the ring buffer are Linux's, under Linux's numbers.
 *
 *     stillpoint traffic 20 | stillpoint run examples/refuse.c --pcap - --save out.pcap --events log
 */
#define STILLPOINT_XDP
#include <stillpoint.h>

static long (*const bpf_xdp_adjust_head)(struct xdp_md *context, int distance) = (void *)44;
static long (*const bpf_xdp_adjust_tail)(struct xdp_md *context, int distance) = (void *)65;
static long (*const bpf_ringbuf_output)(void *map, void *record, u64 size, u64 flags) = (void *)130;

enum { BPF_MAP_TYPE_RINGBUF = 27 };

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
} refused SEC(".maps");

/* A record of `refused`, in network order. */
struct refusal {
    u32 sender;
    u16 bytes_received, bytes_sent;
};

#define NETWORK_ORDER(x) __builtin_bswap16(x)

enum { ETHERNET_IPV4 = 0x0800, GROUP_ADDRESS = 1 };
enum { PLAIN_IPV4 = 0x45, FRAGMENT_OFFSET = 0x1fff, ICMP = 1, UDP = 17 };
enum { UNREACHABLE = 3, PORT = 3 };
/* Every host takes an IP packet of 576 bytes. */
enum { MAX_QUOTE = 576 - 28 };

struct mac {
    u8 bytes[6];
};

struct headers {
    struct ethernet {
        struct mac destination, source;
        u16 type;
    } ethernet;
    struct __attribute__((packed)) ipv4 {
        u8 version_and_length, service;
        u16 length, id, fragment;
        u8 time_to_live, protocol;
        u16 checksum;
        u32 source, destination;
    } ip;
    /* UDP's header has the same size. */
    struct icmp {
        u8 type, code;
        u16 checksum, unused[2];
    } icmp;
};

static u16 checksum(const void *start, u32 size)
{
    const u8 *bytes = start;
    u32 sum = 0;

    for (u32 at = 0; at < size; at++)
        sum += bytes[at] << at % 2 * 8;
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return ~sum;
}

/* Nobody answers what was sent to a group, or a later fragment. */
static int wants_answer(const struct headers *it)
{
    return it->ethernet.type == NETWORK_ORDER(ETHERNET_IPV4) &&
           !(it->ethernet.destination.bytes[0] & GROUP_ADDRESS) &&
           it->ip.version_and_length == PLAIN_IPV4 && it->ip.protocol == UDP &&
           !(it->ip.fragment & NETWORK_ORDER(FRAGMENT_OFFSET));
}

SEC("xdp") int refuse(struct xdp_md *context)
{
    const int added = sizeof(struct ipv4) + sizeof(struct icmp);
    u32 received = context->data_end - context->data;
    struct headers *headers = (void *)(long)context->data;

    if (received < sizeof(*headers) || !wants_answer(headers))
        return XDP_PASS;

    struct headers old = *headers;
    int datagram = received - sizeof(struct ethernet);
    int quote = datagram < MAX_QUOTE ? datagram : MAX_QUOTE;

    if (bpf_xdp_adjust_tail(context, quote - datagram) || bpf_xdp_adjust_head(context, -added))
        return XDP_DROP;
    headers = (void *)(long)context->data;
    *headers = (struct headers){
        .ethernet = { old.ethernet.source, old.ethernet.destination, old.ethernet.type },
        .ip = { .version_and_length = PLAIN_IPV4, .length = NETWORK_ORDER(added + quote),
                .time_to_live = 64, .protocol = ICMP,
                .source = old.ip.destination, .destination = old.ip.source },
        .icmp = { UNREACHABLE, PORT },
    };
    headers->ip.checksum = checksum(&headers->ip, sizeof(struct ipv4));
    headers->icmp.checksum = checksum(&headers->icmp, sizeof(struct icmp) + quote);

    struct refusal refusal = { old.ip.source, NETWORK_ORDER(received),
                               NETWORK_ORDER(sizeof(*headers) + quote) };
    bpf_ringbuf_output(&refused, &refusal, sizeof(refusal), 0);
    return XDP_TX;
}
