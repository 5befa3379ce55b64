//! The host that generated programs are linked to.

use std::ptr::NonNull;

use stillpoint_bpf::{Trap, *};

use crate::bpf::canary::{Fenced, FencedBytes};
use crate::bpf::generate::{MIN_MEMORY, boundary, linux};
use crate::guard::forbid_global;

/// The entry that reads a program's globals for the comparison.
pub const AUDIT: &str = "audit";

/// The context of the helpers that generated programs call.
pub struct Host {
    kept: Option<Handle>,
    pub(super) lendable: [FencedBytes; 3],
    /// How many records it has been told of.
    pub(super) records: u32,
}

impl Default for Host {
    fn default() -> Host {
        Host {
            kept: None,
            records: 0,
            lendable: [1, 2, 3].map(|byte| FencedBytes::new(&[byte; MIN_MEMORY])),
        }
    }
}

impl Platform for Host {
    fn now_ns(&mut self) -> u64 {
        0
    }

    fn print(&mut self, _: &[u8]) {}

    fn random(&mut self) -> u32 {
        0
    }

    fn submitted(&mut self, _: usize, _: bool) {
        self.records += 1;
    }
}

fn helpers(has_linux: bool) -> Result<Helpers<'static, Host>, Error> {
    let mut helpers = Helpers::new(&Fenced);
    if has_linux {
        helpers.add_linux()?;
        // The analysis would assume the worst of each `callx`, if that could print.
        helpers.remove(6);
    }
    helpers.add(9, |_: &mut Call<Host>, _: u64, number: u32| number.rotate_left(5))?;
    helpers
        .add_named("host_new", |call: &mut Call<Host>, size: u64| call.scope.allocate(1, size))?;
    helpers.add_named("host_wrap", |call: &mut Call<Host>, object: Object| {
        let wrapper = call.scope.allocate(8, 1)?;
        call.scope.store(wrapper, object).map(|()| wrapper)
    })?;
    helpers.add_named("host_swap", |call: &mut Call<Host>, object: Object| {
        let Some(old) = call.context.kept.replace(call.scope.hold(object)?) else {
            return Ok(call.scope.number(0));
        };
        let object = call.scope.get(&old)?;
        call.scope.release(old).map(|()| object)
    })?;
    helpers.add_named("host_sum", |call: &mut Call<Host>, at: Ptr, len: u64| {
        call.scope
            .bytes(at, len)
            .map(|bytes| bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>())
    })?;
    helpers.add_named("host_fill", |call: &mut Call<Host>, at: Ptr, len: u64| {
        call.scope.bytes_mut(at, len).map(|bytes| bytes.fill(len as u8))
    })?;
    helpers.add_named("host_lend", lend)?;
    helpers
        .add_named("host_return", |_: &mut Call<Host>, EndedLoan(bytes): EndedLoan| bytes.len())?;
    helpers.add_named("host_resize", resize)?;
    helpers.add_named("host_repeat", repeat)?;
    add_direct_helpers(&mut helpers).map(|()| helpers)
}

fn lend(call: &mut Call<Host>, which: usize) -> Result<Option<Loan>, Trap> {
    let Some(buffer) = call.context.lendable.get_mut(which) else { return Ok(None) };
    // SAFETY: the context outlives the call, and uses its buffers only after it.
    unsafe { call.scope.lend(NonNull::from(buffer.bytes()), true) }.map(Some)
}

/// Moves the start and the end of the packet by so many bytes. Gives 0 if they fit.
fn resize(call: &mut Call<Host>, packet: PacketRef, head: u64, tail: u64) -> Result<u64, Trap> {
    let (PacketBounds { data, end, .. }, _) = call.scope.packet_bounds(packet)?;
    let (data, end) = (data.wrapping_add(head as usize), end.wrapping_add(tail as usize));
    Ok(call.scope.resize_packet(packet, PacketBounds { metadata: data, data, end }).is_err().into())
}

/// Calls back up to three times, and gives what the last round returned.
fn repeat(
    call: &mut Call<Host>,
    _: Passed<0>,
    _: Passed<1>,
    _: Passed<2>,
    round: Callback,
    count: u64,
) -> Result<Step<(u64, Loan)>, Trap> {
    if round.cursor == count % 4 {
        return Ok(Step::Return(round.result.unwrap_or(0)));
    }
    let loan = lend(call, round.cursor as usize % 2)?.expect("there are two such buffers");
    Ok(Step::Call { cursor: round.cursor + 1, arguments: (round.cursor, loan) })
}

fn add_direct_helpers(helpers: &mut Helpers<'static, Host>) -> Result<(), Error> {
    type Direct<'c> = DirectCall<'c, Host>;
    let sum = |_: &mut Direct, bytes: Bytes, _: u64| bytes.iter().map(u64::from).sum::<u64>();
    helpers.add_direct(10, sum)?;
    helpers.add_direct_named("direct_sum", sum)?;
    helpers.add_direct_named("direct_word", |_: &mut Direct, bytes: Bytes<Fixed<8>>| {
        u64::from_le_bytes(bytes.to_array())
    })?;
    helpers.add_direct_named("direct_fill", |_: &mut Direct, to: BytesMut, len: u64| {
        to.fill(len as u8)
    })?;
    helpers.add_direct_named("direct_clear", |_: &mut Direct, to: BytesMut, _: u64| to.fill(0))?;
    let copy = |_: &mut Direct, to: BytesMut, _: u64, from: Bytes, _: u64| to.copy_from(from);
    helpers.add_direct_named("direct_move", copy)?;
    let entry = |_: &mut Direct, map: MapId, key: Bytes<MapKey>, value: Bytes<MapValue>| {
        map.index + key.iter().chain(value.iter()).map(usize::from).sum::<usize>()
    };
    helpers.add_direct_named("direct_entry", entry)?;
    helpers.add_direct_named("direct_context", |_: &mut Direct, it: ContextRef| it.bytes().len())
}

/// The context of the entry, which the name of its section stands for.
fn context_of(source: &str) -> ContextLayout {
    let hook = ContextLayout::of_size(boundary::HOOK_DATA.end)
        .pointer(0..4, PacketPointer::Data)
        .pointer(4..8, PacketPointer::End)
        .pointer(8..12, PacketPointer::Metadata)
        .writable(boundary::HOOK_WRITABLE)
        .pointer(boundary::HOOK_DATA, PacketPointer::Data);
    let size = MIN_MEMORY as u32;
    let layout = |line: &str| match line.strip_prefix(".section ")? {
        "xdp" => Some(ContextLayout::XDP),
        boundary::HOOK => Some(hook),
        boundary::TAP => Some(hook.read_only_packet()),
        boundary::REGISTERS => {
            Some(ContextLayout::of_size(size).writable(0..48).writable(52..size))
        }
        _ => None,
    };
    source.lines().find_map(layout).unwrap_or(ContextLayout::MEMORY)
}

/// A generated program with its helpers.
pub fn link(source: &str) -> Result<Program<'static, Host>, Error> {
    let has_audit = source.lines().any(|line| line.strip_suffix(':') == Some(AUDIT));
    let entries = [("entry", context_of(source)), (AUDIT, ContextLayout::MEMORY)];
    let entries = &entries[..1 + usize::from(has_audit)];
    let has_map = |name: &str| source.contains(&format!(".map {name},"));
    let members = [(linux::PROGRAMS, linux::TARGETS), (linux::OUTER, linux::INNER)];
    let members: Vec<_> = members
        .into_iter()
        .filter(|(map, names)| has_map(map) && source.contains(names[1]))
        .flat_map(|(map, names)| (0u32..).zip(names).map(move |(key, name)| (map, key, name)))
        .collect();
    let has_linux = has_map(linux::RING);
    forbid_global(|| {
        let mut image = Image::from_assembly(source, &Fenced)?;
        members
            .iter()
            .try_for_each(|&(map, key, name)| image.set_member(map, &key.to_le_bytes(), name))?;
        Program::with_contexts(&image, &helpers(has_linux)?, entries)
    })
}
