//! The types of Linux 6.12 whose layout is the same on every host: the packet contexts, what their helpers
//! take, and the common headers. A program that includes `vmlinux.h` asks CO-RE for all of them.

use stillpoint_mem::{Fallible, Map, Memory, Vec};

use crate::load::btf::{ARRAY, ENUM, FORWARD, INT, MAGIC, POINTER, STRUCT, UNION};
use crate::model::linux_helper_name;

/// A definition is its kind, its name and groups of members, each group a type and its names. They lie
/// where C puts them. A type is an earlier one, or `*name` for a pointer to a struct. A type whose name starts
/// with a dot has none in C, and nor has the member `_`.
const DEFINITIONS: &str = "
    struct xdp_md = u32 data data_end data_meta ingress_ifindex rx_queue_index egress_ifindex;
    union .flow_keys = *bpf_flow_keys flow_keys;
    union .sk = *bpf_sock sk;
    struct __sk_buff = u32 len pkt_type mark queue_mapping protocol vlan_present vlan_tci vlan_proto
        priority ingress_ifindex ifindex tc_index cb[5] hash tc_classid data data_end napi_id family
        remote_ip4 local_ip4 remote_ip6[4] local_ip6[4] remote_port local_port data_meta, .flow_keys _,
        u64 tstamp, u32 wire_len gso_segs, .sk _, u32 gso_size, u8 tstamp_type, u64 hwtstamp;

    enum xdp_action = XDP_ABORTED XDP_DROP XDP_PASS XDP_TX XDP_REDIRECT;
    enum tcx_action_base = TCX_NEXT:-1 TCX_PASS TCX_DROP:2 TCX_REDIRECT:7;
    enum bpf_adj_room_mode = BPF_ADJ_ROOM_NET BPF_ADJ_ROOM_MAC;
    enum bpf_hdr_start_off = BPF_HDR_START_MAC BPF_HDR_START_NET;

    union .length = u16 tot_len mtu_result;
    union .class = u8 tos, u32 flowinfo rt_metric;
    union .source = u32 ipv4_src ipv6_src[4];
    union .destination = u32 ipv4_dst ipv6_dst[4];
    struct .vlan = u16 h_vlan_proto h_vlan_TCI;
    union .table = .vlan _, u32 tbid;
    struct .mark = u32 mark;
    struct .macs = u8 smac[6] dmac[6];
    union .link = .mark _, .macs _;
    struct bpf_fib_lookup = u8 family l4_protocol, u16 sport dport, .length _, u32 ifindex, .class _,
        .source _, .destination _, .table _, .link _;
    union .remote = u32 remote_ipv4 remote_ipv6[4];
    union .extension = u16 tunnel_ext tunnel_flags;
    union .local = u32 local_ipv4 local_ipv6[4];
    struct bpf_tunnel_key = u32 tunnel_id, .remote _, u8 tunnel_tos tunnel_ttl, .extension _,
        u32 tunnel_label, .local _;
    struct .tuple4 = u32 saddr daddr, u16 sport dport;
    struct .tuple6 = u32 saddr[4] daddr[4], u16 sport dport;
    union .tuple = .tuple4 ipv4, .tuple6 ipv6;
    struct bpf_sock_tuple = .tuple _;
    union .next_hop = u32 ipv4_nh ipv6_nh[4];
    struct bpf_redir_neigh = u32 nh_family, .next_hop _;
    union .program = s32 fd, u32 id;
    struct bpf_devmap_val = u32 ifindex, .program bpf_prog;
    struct bpf_cpumap_val = u32 qsize, .program bpf_prog;

    struct ethhdr = u8 h_dest[6] h_source[6], u16 h_proto;
    struct vlan_hdr = u16 h_vlan_TCI h_vlan_encapsulated_proto;
    struct arphdr = u16 ar_hrd ar_pro, u8 ar_hln ar_pln, u16 ar_op;
    struct .pair4 = u32 saddr daddr;
    union .addresses4 = .pair4 _ addrs;
    struct iphdr = u8 ihl:4 version:4 tos, u16 tot_len id frag_off, u8 ttl protocol, u16 check,
        .addresses4 _;
    union .in6 = u8 u6_addr8[16], u16 u6_addr16[8], u32 u6_addr32[4];
    struct in6_addr = .in6 in6_u;
    struct .pair6 = in6_addr saddr daddr;
    union .addresses6 = .pair6 _ addrs;
    struct ipv6hdr = u8 priority:4 version:4 flow_lbl[3], u16 payload_len, u8 nexthdr hop_limit,
        .addresses6 _;
    struct ipv6_opt_hdr = u8 nexthdr hdrlen;
    struct frag_hdr = u8 nexthdr reserved, u16 frag_off, u32 identification;
    struct gre_base_hdr = u16 flags protocol;
    struct udphdr = u16 source dest len check;
    struct tcphdr = u16 source dest, u32 seq ack_seq,
        u16 res1:4 doff:4 fin:1 syn:1 rst:1 psh:1 ack:1 urg:1 ece:1 cwr:1 window check urg_ptr;
    struct .echo = u16 id sequence;
    struct .fragment = u16 __unused mtu;
    union .icmp = .echo echo, u32 gateway, .fragment frag, u8 reserved[4];
    struct icmphdr = u8 type code, u16 checksum, .icmp un;
    struct icmpv6_echo = u16 identifier sequence;
    struct icmpv6_nd_advt = u32 reserved:5 override:1 solicited:1 router:1 reserved2:24;
    struct icmpv6_nd_ra = u8 hop_limit reserved:3 router_pref:2 home_agent:1 other:1 managed:1,
        u16 rt_lifetime;
    union .icmp6 = u32 un_data32[1], u16 un_data16[2], u8 un_data8[4], icmpv6_echo u_echo,
        icmpv6_nd_advt u_nd_advt, icmpv6_nd_ra u_nd_ra;
    struct icmp6hdr = u8 icmp6_type icmp6_code, u16 icmp6_cksum, .icmp6 icmp6_dataun";

/// Their names here and in C, and their bytes.
const INTEGERS: [(&str, &str, u32); 5] = [
    ("u8", "unsigned char", 1),
    ("u16", "unsigned short", 2),
    ("u32", "unsigned int", 4),
    ("u64", "unsigned long long", 8),
    ("s32", "int", 4),
];
const SIGNED: u32 = 1 << 24;
/// The flag of a struct whose members have widths.
const HAS_WIDTHS: u32 = 0x80;
const HEADER_BYTES: u32 = 24;

/// The types as BTF.
#[inline(never)]
pub fn btf(memory: Memory<'_>) -> Fallible<Vec<'_, u8>> {
    let (words, strings, known) = (Vec::new(memory), Vec::filled(1, 0, memory)?, Map::new(memory));
    let mut writer = Writer { words, strings, count: 0, known };
    for (short, name, size) in INTEGERS {
        let encoding = (8 * size) | if short.starts_with('s') { SIGNED } else { 0 };
        let id = writer.add(name, INT, 0, size, &[encoding])?;
        writer.known.insert(short, Layout { id, size, align: size })?;
    }
    for definition in DEFINITIONS.split(';') {
        let (head, body) = definition.split_once('=').expect("a definition has a body");
        match head.trim().split_once(' ').expect("a definition has a kind") {
            ("enum", name) => {
                let enumerators = body.split_whitespace().map(|it| split_number(it, ':'));
                writer.add_enum(name, "", enumerators)?;
            }
            (kind, name) => writer.add_composite(name, kind == "union", body)?,
        }
    }
    let helpers = core::iter::once("unspec").chain((1..).map_while(linux_helper_name));
    writer.add_enum("bpf_func_id", "BPF_FUNC_", helpers.map(|name| (name, None)))?;

    let Writer { words, strings, .. } = writer;
    let (mut bytes, len) = (Vec::new(memory), 4 * words.len() as u32);
    let header = [MAGIC, HEADER_BYTES, 0, len, len, strings.len() as u32];
    bytes.extend(header.iter().chain(&words).flat_map(|word| word.to_le_bytes()))?;
    bytes.extend_from_slice(&strings).map(|()| bytes)
}

/// A name, and the number that follows it after `mark`.
fn split_number(word: &str, mark: char) -> (&str, Option<i32>) {
    let parts = word.trim_end_matches(']').split_once(mark);
    parts.map_or((word, None), |(name, number)| (name, number.parse().ok()))
}

#[derive(Clone, Copy)]
struct Layout {
    id: u32,
    size: u32,
    align: u32,
}

struct Writer<'a> {
    words: Vec<'a, u32>,
    strings: Vec<'a, u8>,
    /// The id of the last type.
    count: u32,
    known: Map<'a, &'static str, Layout>,
}

impl Writer<'_> {
    fn string(&mut self, prefix: &str, name: &str) -> Fallible<u32> {
        if name.is_empty() || name.starts_with('.') || name == "_" {
            return Ok(0);
        }
        let offset = self.strings.len() as u32;
        self.strings.extend(prefix.bytes().chain(name.bytes()).chain([0])).map(|()| offset)
    }

    /// Appends a type, and gives its id.
    fn add(
        &mut self,
        name: &str,
        kind: u32,
        count: usize,
        operand: u32,
        tail: &[u32],
    ) -> Fallible<u32> {
        let head = [self.string("", name)?, kind << 24 | count as u32, operand];
        self.words.extend(head.into_iter().chain(tail.iter().copied()))?;
        self.count += 1;
        Ok(self.count)
    }

    /// An enumerator that has no value counts on from the one before.
    fn add_enum<'n>(
        &mut self,
        name: &str,
        prefix: &str,
        enumerators: impl Iterator<Item = (&'n str, Option<i32>)>,
    ) -> Fallible {
        let (mut tail, mut last) = (Vec::new(*self.words.allocator()), -1);
        for (name, value) in enumerators {
            last = value.unwrap_or(last + 1);
            tail.extend([self.string(prefix, name)?, last as u32])?;
        }
        self.add(name, ENUM, tail.len() / 2, 4, &tail).map(drop)
    }

    fn type_named(&mut self, name: &'static str) -> Fallible<Layout> {
        let Some(pointee) = name.strip_prefix('*') else {
            return Ok(*self.known.get(&name).expect("a type is defined before it is used"));
        };
        let pointee = self.add(pointee, FORWARD, 0, 0, &[])?;
        Ok(Layout { id: self.add("", POINTER, 0, pointee, &[])?, size: 8, align: 8 })
    }

    fn add_composite(
        &mut self,
        name: &'static str,
        is_union: bool,
        body: &'static str,
    ) -> Fallible {
        let (mut tail, mut end_bit, mut align) = (Vec::new(*self.words.allocator()), 0u32, 1);
        for mut words in body.split(',').map(str::split_whitespace) {
            let base = self.type_named(words.next().expect("a group has a type"))?;
            align = align.max(base.align);
            for word in words {
                let (word, width) = split_number(word, ':');
                let (member, len) = split_number(word, '[');
                let (width, mut id, mut bits) = (width.unwrap_or(0) as u32, base.id, 8 * base.size);
                if let Some(len) = len {
                    let array = [base.id, self.type_named("u32")?.id, len as u32];
                    (id, bits) = (self.add("", ARRAY, 0, 0, &array)?, bits * len as u32);
                }
                let start = match width {
                    _ if is_union => 0,
                    0 => end_bit.next_multiple_of(8 * base.align),
                    _ => end_bit,
                };
                end_bit = end_bit.max(start + if width == 0 { bits } else { width });
                tail.extend([self.string("", member)?, id, width << 24 | start])?;
            }
        }
        let (kind, size) =
            (if is_union { UNION } else { STRUCT }, end_bit.div_ceil(8 * align) * align);
        let id = self.add(name, kind | HAS_WIDTHS, tail.len() / 3, size, &tail)?;
        self.known.insert(name, Layout { id, size, align }).map(drop)
    }
}
