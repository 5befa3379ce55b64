//! Statements that use those of Linux's helpers which change a loan or the flow of control: resizing, records, spin
//! locks, tail calls, loops with a callback, and maps of maps.

use super::boundary::{access, access_bytes};
use super::control::nested_block;
use super::statements::any_pointer;
use super::{BYTES, Kind, MIN_MEMORY, Variable, Writer, host, maps};

/// A program that declares this map is linked with Linux's helpers.
pub const RING: &str = "ring";
/// The array of the [`TARGETS`], which has a place to spare.
pub const PROGRAMS: &str = "programs";
pub const TARGETS: [&str; 2] = ["target0", "target1"];
/// The map of the [`INNER`] maps, which are alike.
pub const OUTER: &str = "outer";
pub const INNER: [&str; 2] = ["m0", "twin"];
/// `bpf_xdp_adjust_head`, `_meta` and `_tail`.
pub const RESIZING: [u32; 3] = [44, 54, 65];

/// A callback that has been named, and is yet to be written.
pub struct Round {
    name: String,
    /// What it gets after the index.
    argument: Kind,
    /// Whether that is a value from `bpf_for_each_map_elem`, and not the context of `bpf_loop`.
    is_for_each: bool,
}

pub(super) fn declare(w: &mut Writer) {
    emit!(w, ".map {RING}, ringbuf, 0, 0, 4096; .map locked, array, 4, {MIN_MEMORY}, 2");
    emit!(w, ".map {PROGRAMS}, prog_array, 4, 4, 3");
    if let Some(first) = w.maps.first().copied() {
        emit!(w, ".map {}, {}, {}, {MIN_MEMORY}, 4", INNER[1], first.kind, first.key_size);
        emit!(w, ".map {OUTER}, {}, 4, 4, 3", w.pick(&["array_of_maps", "hash_of_maps"]));
    }
}

/// Writes the targets of tail calls, if there are any such calls, and the callbacks.
pub(super) fn functions(w: &mut Writer) {
    if w.has_tail_calls {
        emit!(w, ".text; hop:; call 12; mov r0, 5; exit");
        TARGETS.into_iter().for_each(|name| w.program_function(name, true));
    }
    for Round { name, argument, is_for_each } in std::mem::take(&mut w.rounds) {
        emit!(w, ".text; {name}:");
        if is_for_each {
            emit!(w, "ldxb r1, [r2]; mov r2, r3");
        }
        emit!(w, "call {name}_body; lddw r1, total; ldxdw r2, [r1]; add r2, r0; stxdw [r1], r2");
        emit!(w, "and r0, {}; exit", w.pick(&[0, 0, 1]));
        w.begin(&format!("{name}_body"), false);
        w.body.is_round = true;
        // It has no depth left for calls.
        w.declare(Kind::Number, 0, true);
        w.declare(Kind::Number, 0, false);
        w.declare(Kind::Number, 1, false);
        w.declare(argument, 2, false);
        w.finish(Kind::Number, None, 4);
    }
}

/// Moves one end of the packet or of its metadata, uses old and new pointers to it, and moves it back.
pub(super) fn resized_packet(w: &mut Writer) {
    let (Some(context), Some((stale, _))) = (w.body.context, w.body.memory) else { return };
    if !w.has_linux || w.body.is_hook && !w.is_wild() {
        return;
    }
    let (helper, step) = (w.pick(&RESIZING), w.pick(&[-20, -8, -4, -4, 0, 4, 8, 14]));
    let (shrinkage, done) = (if helper == RESIZING[2] { -step } else { step }, w.label());
    let resize = |w: &mut Writer, step: i32| {
        w.read(context, 1);
        emit!(w, "mov r2, {step}; call {helper}");
        w.observe(0);
    };
    // The same access before and after tempts the optimiser to reuse its check or its value.
    let offset = w.random.usize(..MIN_MEMORY);
    access(w, stale, offset, MIN_MEMORY, false);
    resize(w, step);
    emit!(w, "jne r0, 0, {done}");
    w.scope(|w| {
        let is_careless = w.wildness != 0 && w.one_in(4);
        let (lost, is_store) = (if is_careless { 0 } else { shrinkage.max(0) }, w.one_in(3));
        access(w, stale, offset, MIN_MEMORY - lost as usize, is_store);
        host::packet_header(w);
    });
    if !w.is_wild() {
        resize(w, -step);
    }
    emit!(w, "{done}:");
}

/// Fills a record, and submits it, discards it or leaves it. Now and then it is used once more, even after
/// another has been reserved.
pub(super) fn record(w: &mut Writer) {
    if !w.has_linux {
        return;
    }
    let (done, len) = (w.label(), w.pick(&[8, 13, MIN_MEMORY]));
    let reserve = format!("lddw r1, {RING}; mov r2, {len}; mov r3, 0; call 131");
    w.scope(|w| {
        emit!(w, "{reserve}; jeq r0, 0, {done}");
        let record = w.declare_hidden(0);
        let touch = |w: &mut Writer| {
            let (offset, is_store) = (w.random.usize(..len), !w.one_in(3));
            access(w, record, offset, len, is_store);
        };
        (0..w.random.u32(..3)).for_each(|_| touch(w));
        if w.one_in(3) {
            nested_block(w);
            touch(w);
        }
        if w.one_in(8) {
            return;
        }
        w.read(record, 1);
        emit!(w, "add r1, {}; mov r2, 0; call {}", w.about(0), w.pick(&[132, 132, 133]));
        if w.wildness != 0 && w.one_in(4) {
            if w.one_in(2) {
                emit!(w, "{reserve}");
            }
            touch(w);
        }
    });
    emit!(w, "{done}:");
}

/// Changes a value under its lock. A wild program may keep the lock, or take one in any bytes.
pub(super) fn locked_value(w: &mut Writer) {
    if !w.has_linux {
        return;
    }
    let (bytes, done) = (w.need(Kind::Pointer(BYTES)), w.label());
    w.scope(|w| {
        maps::key(w);
        emit!(w, "lddw r1, locked; call 1; jeq r0, 0, {done}");
        let value = w.declare_hidden(0);
        let lock = if w.is_wild() { bytes } else { value };
        w.read(lock, 1);
        emit!(w, "call 93");
        for _ in 0..w.random.u32(1..4) {
            // Only a load may touch the lock's own word.
            let is_store = w.one_in(2);
            let offset = w.random.usize(if is_store { 16 } else { 0 }..MIN_MEMORY);
            access(w, value, offset, MIN_MEMORY, is_store);
        }
        if !w.is_wild() {
            w.read(lock, 1);
            emit!(w, "call 94");
        }
    });
    emit!(w, "{done}:");
}

/// Seldom leaves for another program, or has a subprogram do so.
pub(super) fn tail_call(w: &mut Writer) {
    let memory = w.body.memory.map(|(memory, _)| memory);
    let Some(context) = w.body.context.or(memory).filter(|_| w.has_linux) else { return };
    let (stay, is_nested) = (w.label(), !w.body.is_target && w.one_in(2));
    w.has_tail_calls = true;
    w.branch(&stay);
    // What this program has computed would be lost.
    w.read(w.body.variables[super::CHECKSUM], 0);
    emit!(w, "lddw r1, total; ldxdw r2, [r1]; add r2, r0; stxdw [r1], r2");
    w.number(3);
    w.read(context, 1);
    emit!(w, "add r1, {}; lddw r2, {PROGRAMS}; and r3, 3", w.about(0));
    emit!(w, "call {}", if is_nested { "hop" } else { "12" });
    w.observe(0);
    emit!(w, "{stay}:");
}

/// Has a new function called for a few indices, or for each entry of the first map.
pub(super) fn each_round(w: &mut Writer) {
    if !w.has_linux || w.body.is_round {
        return;
    }
    let (name, is_for_each) = (format!("round{}", w.label()), !w.maps.is_empty() && w.one_in(3));
    let (pointer, shape) = any_pointer(w);
    if is_for_each {
        emit!(w, "lddw r1, m0");
    } else {
        w.number(1);
        emit!(w, "and r1, 3");
    }
    w.read(pointer, 3);
    emit!(w, "lddw r2, {name}; mov r4, 0; call {}", if is_for_each { 164 } else { 181 });
    w.observe(0);
    let argument = Kind::Pointer(if is_for_each { BYTES } else { shape });
    w.rounds.push(Round { name, argument, is_for_each });
}

/// Uses a map that it has found in another, or else chosen by a branch.
pub(super) fn inner_map(w: &mut Writer) {
    if !w.has_linux || w.maps.is_empty() {
        return;
    }
    let done = w.label();
    w.scope(|w| {
        if w.one_in(3) {
            w.number(1);
            emit!(w, "lddw r0, {}; jset r1, 1, +2; lddw r0, {}", INNER[0], INNER[1]);
        } else {
            maps::key(w);
            emit!(w, "lddw r1, {OUTER}; call 1");
        }
        match w.random.u32(..3) {
            0 if w.is_wild() => {}
            0 => {
                let fallbacks = if w.wildness == 0 { 1 } else { w.maps.len() };
                emit!(w, "jne r0, 0, +2; lddw r0, m{}", w.random.usize(..fallbacks));
            }
            _ => emit!(w, "jeq r0, 0, {done}"),
        }
        if w.one_in(2) {
            through_mixed_word(w);
        }
        let map = w.declare_hidden(0);
        let with_key = |w: &mut Writer, map: Variable| {
            maps::key(w);
            w.read(map, 1);
        };
        if w.one_in(2) {
            with_key(w, map);
            emit!(w, "lddw r3, constants; mov r4, 0; call {}", w.pick(&[2, 2, 3]));
            w.observe(0);
        }
        with_key(w, map);
        emit!(w, "call 1; jeq r0, 0, {done}");
        let value = w.declare_hidden(0);
        (0..w.random.u32(1..3)).for_each(|_| access_bytes(w, value));
    });
    emit!(w, "{done}:");
}

/// Takes the map in `r0` through a word of the frame that has held a map, a pointer and a 32-bit number before, as
/// one of clang's spill slots may.
fn through_mixed_word(w: &mut Writer) {
    let Some(below) = w.reserve(8, 400) else { return };
    let (map, at) = (w.declare_hidden(0), format!("[r10-{below}]"));
    emit!(w, "lddw r1, m0; stxdw {at}, r1");
    for _ in 0..w.random.u32(1..4) {
        w.number(0);
        match w.random.u32(..8) {
            0 => {
                emit!(w, "lddw r1, constants; stxdw {at}, r1; ldxdw r1, {at}; ldxb r0, [r1]");
                emit!(w, "stxdw {at}, r0");
            }
            1 => emit!(w, "stxdw {at}, r0"),
            _ => emit!(w, "stxw {at}, r0"),
        }
        if w.one_in(2) {
            emit!(w, "jset r0, 1, +1; stw {at}, -7");
        }
        emit!(w, "{} r0, {at}", w.pick(&["ldxw", "ldxsw", "ldxdw"]));
        w.observe(0);
    }
    w.read(map, 0);
    emit!(w, "stxdw {at}, r0; ldxdw r0, {at}");
}
