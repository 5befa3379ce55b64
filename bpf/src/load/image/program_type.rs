//! What the name of a section says about the programs in it, by libbpf's conventions, and their contexts.

#[cfg(feature = "linux")]
use crate::model::{Bytecode, Callee, Inst};
use crate::model::{ContextLayout, EntryKind, PacketPointer};

/// The number of `bpf_xdp_adjust_meta`.
pub const ADJUST_METADATA: u32 = 54;

impl ContextLayout {
    /// Linux's `struct xdp_md`, for a packet that has no metadata.
    pub const XDP: ContextLayout = Self::xdp(PacketPointer::Data);

    /// The `struct __sk_buff` of a tc program. It may write `mark`, `queue_mapping`, `priority`, `tc_index`, `cb`,
    /// `tc_classid` and `tstamp`.
    pub const TC: ContextLayout = Self::SK_BUFF
        .writable(8..16)
        .writable(32..36)
        .writable(44..48)
        .writable(72..76)
        .writable(152..160);

    /// That of a socket filter, which may write only `cb`.
    pub const SOCKET: ContextLayout = Self::SK_BUFF.read_only_packet();

    const SK_BUFF: ContextLayout = ContextLayout::of_size(192)
        .writable(48..68)
        .pointer(76..80, PacketPointer::Data)
        .pointer(80..84, PacketPointer::End)
        .pointer(140..144, PacketPointer::Data)
        .set_up_for_each_packet();

    const fn xdp(data_meta: PacketPointer) -> ContextLayout {
        let layout = ContextLayout::of_size(24).pointer(0..4, PacketPointer::Data);
        layout.pointer(4..8, PacketPointer::End).pointer(8..12, data_meta)
    }
}

/// The kinds of entry whose context is always the same.
pub const CONTEXTS: &[(EntryKind, ContextLayout)] = &[
    (EntryKind::Memory, ContextLayout::MEMORY),
    (EntryKind::Xdp, ContextLayout::XDP),
    #[cfg(feature = "linux")]
    (EntryKind::Tc, ContextLayout::TC),
    #[cfg(feature = "linux")]
    (EntryKind::Socket, ContextLayout::SOCKET),
];

/// Gives XDP's context a field for metadata, if the code asks for some. Other code is faster for knowing that its
/// data is at the start of the packet.
#[cfg(feature = "linux")]
pub fn allow_metadata(code: &mut Bytecode) {
    let call =
        code.helper_numbered(ADJUST_METADATA.into()).map(|it| Inst::Call(Callee::Helper(it)));
    if call.is_some_and(|call| code.insts.values().contains(&call)) {
        let contexts = code.contexts.iter_mut().filter(|it| **it == ContextLayout::XDP);
        contexts.for_each(|it| *it = const { ContextLayout::xdp(PacketPointer::Metadata) });
    }
}

/// Linux's other types, each up to its first `/` or `.`.
const OTHERS: &str = "\
    cgroup cgroup_skb fentry fexit flow_dissector fmod_ret freplace fsession iter kprobe kretprobe \
    kretsyscall ksyscall lirc_mode2 lsm lsm_cgroup lwt_in lwt_out lwt_seg6local lwt_xmit netfilter \
    netkit perf_event raw_tp raw_tracepoint sk_lookup sk_msg sk_reuseport sk_skb sockops \
    struct_ops tp tp_btf tracepoint uprobe uretprobe usdt";

/// What the programs of the section `name` are called with, unless that is a context of Linux's that
/// we cannot give. A name may say nothing, or be `syscall`, whose context is the caller's memory.
pub fn of_section(name: &str) -> Option<EntryKind> {
    // A `?` only tells libbpf not to load the program unasked.
    let name = name.strip_prefix('?').unwrap_or(name);
    let prefix = |is_end: fn(&u8) -> bool| name.as_bytes().split(is_end).next().unwrap_or_default();
    let stem = prefix(|byte| matches!(byte, b'/' | b'.'));
    // Older loaders know these by a prefix, as in `tc_ingress` and `socket1`.
    match prefix(|byte| !byte.is_ascii_alphabetic()) {
        b"" => Some(EntryKind::Memory),
        b"action" | b"classifier" | b"tc" | b"tcx" => Some(EntryKind::Tc),
        b"socket" => Some(EntryKind::Socket),
        [b'x', b'd', b'p', ..] => Some(EntryKind::Xdp),
        _ => {
            let mut others = OTHERS.as_bytes().split(|&byte| byte == b' ');
            others.all(|other| other != stem).then_some(EntryKind::Memory)
        }
    }
}
