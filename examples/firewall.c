/* A stateful firewall for the network 10.0.0.0/8.
 *
 * Hosts inside may open TCP and UDP conversations, and only the answers to those come back in.
 * The map `open_ports` makes exceptions. The firewall answers pings from outside itself, lets ARP
 * through, and drops everything else.
 *
 * The connection table is an ordinary hash table with chains, which doubles as it fills. There is
 * no free(): `expire` unlinks the connections that fell silent, and the collector does the rest.
 * Nor does any loop need a bound that a verifier could prove.
 *
 * Each CPU can have a table of its own, since a conversation keeps to one CPU. MAX_CONNECTIONS
 * then holds for each table.
 *
 *     load examples/firewall.c --globals per-cpu
 *     attach firewall xdp
 *     attach firewall timer expire
 */
#define STILLPOINT_XDP
#include <stillpoint.h>

#define INSIDE_NETWORK 10
#define MIN_BUCKETS 16
/* A flood cannot make the table grow without end: past this, new conversations are dropped. */
#define MAX_CONNECTIONS 100000

/* How many calls of `expire` a connection survives without a packet. */
enum { CLOSING_TICKS = 2, UDP_TICKS = 5, TCP_TICKS = 30 };

/* The host's view: which ports are open, each with a count of the conversations that it let in. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1024);
    __type(key, u16); /* in network order, so port 80 is the bytes 00 50 */
    __type(value, u64);
} open_ports SEC(".maps");

/* ---- Packets ---- */

#define NETWORK_ORDER(x) __builtin_bswap16(x)

enum { ETHERNET_IPV4 = 0x0800, ETHERNET_ARP = 0x0806 };
enum { ICMP = 1, TCP = 6, UDP = 17 };
enum { FRAGMENT_BITS = 0x3fff };
enum { FIN = 0x01, SYN = 0x02, RST = 0x04, ACK = 0x10 };
enum { ECHO_REPLY = 0, ECHO_REQUEST = 8 };

struct mac {
    u8 bytes[6];
};

struct ethernet {
    struct mac destination, source;
    u16 type;
};

struct ipv4 {
    u8 version_and_words, service;
    u16 length, id, fragment;
    u8 time_to_live, protocol;
    u16 checksum;
    u32 source, destination;
};

struct udp {
    u16 source, destination, length, checksum;
};

struct tcp {
    u16 source, destination;
    u32 sequence, acknowledged;
    u8 words, flags;
    u16 window, checksum, urgent;
};

struct icmp {
    u8 type, code;
    u16 checksum;
};

static int is_inside(u32 address)
{
    return (u8)address == INSIDE_NETWORK;
}

/* ---- The connection table ---- */

/* What both directions of a conversation have in common. */
struct flow {
    u64 addresses;          /* inside, outside */
    u64 ports_and_protocol; /* inside, outside, protocol */
};

struct connection {
    struct connection *next;
    struct flow flow;
    u32 last_seen, lifetime; /* in ticks */
};

static struct connection **buckets;
static u64 bucket_count, connections;
static u64 secret; /* keeps others from choosing flows that share a chain */
static u32 ticks;

static struct connection **chain_of(const struct flow *flow)
{
    u64 hash = (flow->addresses ^ secret) * 0x9e3779b97f4a7c15;

    hash = (hash ^ hash >> 32 ^ flow->ports_and_protocol) * 0xd6e8feb86659fd93;
    return &buckets[hash >> 32 & (bucket_count - 1)];
}

static void insert(struct connection *connection)
{
    struct connection **chain = chain_of(&connection->flow);

    connection->next = *chain;
    *chain = connection;
}

/* Moves every connection to a new array of buckets. The old one is simply forgotten. */
static void resize(u64 count)
{
    struct connection **old = buckets;
    u64 old_count = bucket_count;

    buckets = gc_new_array(struct connection *, count);
    bucket_count = count;
    secret = (u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();
    for (u64 i = 0; i < old_count; i++) {
        for (struct connection *connection = old[i], *next; connection; connection = next) {
            next = connection->next;
            insert(connection);
        }
    }
}

static struct connection *find(const struct flow *flow)
{
    struct connection *connection = connections ? *chain_of(flow) : NULL;

    while (connection && (connection->flow.addresses != flow->addresses ||
                          connection->flow.ports_and_protocol != flow->ports_and_protocol))
        connection = connection->next;
    return connection;
}

static struct connection *track(const struct flow *flow, u32 lifetime)
{
    struct connection *connection = gc_new(struct connection);

    if (connections == bucket_count)
        resize(bucket_count ? 2 * bucket_count : MIN_BUCKETS);
    connection->flow = *flow;
    connection->lifetime = lifetime;
    insert(connection);
    connections++;
    return connection;
}

/* For the timer hook: forgets silent connections, and returns how many are left. */
u64 expire(void)
{
    ticks++;
    for (u64 i = 0; i < bucket_count; i++) {
        for (struct connection **link = &buckets[i]; *link;) {
            if (ticks - (*link)->last_seen > (*link)->lifetime) {
                *link = (*link)->next;
                connections--;
            } else {
                link = &(*link)->next;
            }
        }
    }
    if (bucket_count > MIN_BUCKETS && connections < bucket_count / 8)
        resize(bucket_count / 2);
    return connections;
}

/* Returns how many connections there are. */
u64 count(void)
{
    return connections;
}

/* ---- The policy ---- */

static int is_open(u16 port)
{
    u64 *admitted = bpf_map_lookup_elem(&open_ports, &port);

    if (admitted)
        __sync_fetch_and_add(admitted, 1); /* all CPUs have the same map */
    return admitted != NULL;
}

/* Decides on a TCP or UDP packet. For UDP, `flags` is 0. */
static int judge(const struct ipv4 *ip, u16 source, u16 destination, u8 flags)
{
    int outbound = is_inside(ip->source);
    u64 inside = outbound ? ip->source : ip->destination;
    u64 outside = outbound ? ip->destination : ip->source;
    u64 inside_port = outbound ? source : destination;
    u64 outside_port = outbound ? destination : source;
    struct flow flow = {inside << 32 | outside, inside_port << 32 | outside_port << 16 | ip->protocol};
    struct connection *connection = find(&flow);
    int opens = ip->protocol == UDP || (flags & (SYN | ACK | FIN | RST)) == SYN;

    if (!connection) {
        if (!opens || connections == MAX_CONNECTIONS || !(outbound || is_open(destination)))
            return XDP_DROP;
        connection = track(&flow, ip->protocol == UDP ? UDP_TICKS : TCP_TICKS);
    }
    connection->last_seen = ticks;
    if (flags & (FIN | RST))
        connection->lifetime = CLOSING_TICKS;
    else if (opens && outbound && ip->protocol == TCP)
        connection->lifetime = TCP_TICKS; /* the same ports are in use again */
    return XDP_PASS;
}

/* Turns a ping into its answer, in place. Swapping the addresses keeps the IP checksum right. */
static int answer_ping(struct ethernet *ethernet, struct ipv4 *ip, struct icmp *icmp)
{
    struct mac sender = ethernet->source;
    u32 source = ip->source;
    u32 checksum = icmp->checksum + ECHO_REQUEST - ECHO_REPLY;

    ethernet->source = ethernet->destination;
    ethernet->destination = sender;
    ip->source = ip->destination;
    ip->destination = source;
    icmp->type = ECHO_REPLY;
    icmp->checksum = checksum + (checksum >> 16);
    return XDP_TX;
}

/* The tests of `end` choose the verdict for a packet that is cut off. Safety does not rest on
 * them: without one, the access would be a fault, and the verdict `aborted`. */
SEC("xdp")
int filter(struct xdp_md *context)
{
    void *end = (void *)(u64)context->data_end;
    struct ethernet *ethernet = (void *)(u64)context->data;
    struct ipv4 *ip = (void *)(ethernet + 1);

    if ((void *)(ip + 1) > end)
        return XDP_DROP;
    if (ethernet->type != NETWORK_ORDER(ETHERNET_IPV4))
        return ethernet->type == NETWORK_ORDER(ETHERNET_ARP) ? XDP_PASS : XDP_DROP;
    if (ip->version_and_words < 0x45 || ip->version_and_words > 0x4f ||
        ip->fragment & NETWORK_ORDER(FRAGMENT_BITS))
        return XDP_DROP;
    if (is_inside(ip->source) == is_inside(ip->destination))
        return is_inside(ip->source) ? XDP_PASS : XDP_DROP;

    void *payload = (u32 *)ip + (ip->version_and_words & 0x0f);
    struct tcp *tcp = payload;
    struct udp *udp = payload;
    struct icmp *icmp = payload;

    if (ip->protocol == TCP && (void *)(tcp + 1) <= end)
        return judge(ip, tcp->source, tcp->destination, tcp->flags);
    if (ip->protocol == UDP && (void *)(udp + 1) <= end)
        return judge(ip, udp->source, udp->destination, 0);
    if (ip->protocol == ICMP && (void *)(icmp + 1) <= end && icmp->type == ECHO_REQUEST &&
        !is_inside(ip->source))
        return answer_ping(ethernet, ip, icmp);
    return XDP_DROP;
}
