//! What the name of a section says about the programs in it, by libbpf's conventions.

use crate::model::{ContextLayout, EntryKind, PacketPointer};

impl ContextLayout {
    /// Linux's `struct xdp_md`, for a packet that has no metadata.
    pub const XDP: ContextLayout = ContextLayout::of_size(24)
        .pointer(0..4, PacketPointer::Data)
        .pointer(4..8, PacketPointer::End)
        .pointer(8..12, PacketPointer::Data);
}

/// Linux's other types, each up to its first `/` or `.`.
const OTHERS: &str = "\
    cgroup cgroup_skb fentry fexit flow_dissector fmod_ret freplace fsession iter kprobe kretprobe \
    kretsyscall ksyscall lirc_mode2 lsm lsm_cgroup lwt_in lwt_out lwt_seg6local lwt_xmit netfilter \
    netkit perf_event raw_tp raw_tracepoint sk_lookup sk_msg sk_reuseport sk_skb sockops \
    struct_ops tcx tp tp_btf tracepoint uprobe uretprobe usdt xdp_devmap";
/// Those that older loaders know by a prefix, as in `tc_ingress` and `socket1`.
const OTHER_PREFIXES: [&str; 4] = ["action", "classifier", "socket", "tc"];

/// What the programs of the section `name` are called with, unless that is a context of Linux's that
/// we cannot give. A name may say nothing, or be `syscall`, whose context is the caller's memory.
pub fn of_section(name: &str) -> Option<EntryKind> {
    // A `?` only tells libbpf not to load the program unasked.
    let name = name.strip_prefix('?').unwrap_or(name);
    let stem = name.split(['/', '.']).next().unwrap_or_default();
    let first_word = name.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
    // A program in a device map is told its egress interface, and we have none.
    let is_in_device_map = matches!(name, "xdp/devmap" | "xdp.frags/devmap");
    let is_other =
        OTHERS.split(' ').any(|other| other == stem) || OTHER_PREFIXES.contains(&first_word);
    let kind = if name.starts_with("xdp") { EntryKind::Xdp } else { EntryKind::Memory };
    (!is_other && !is_in_device_map).then_some(kind)
}
