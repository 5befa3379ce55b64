//! Statements that use described contexts, direct helpers, callbacks, and loans that end or change size.

use super::numbers::{LOADS, SIZES};
use super::statements::{any_pointer, byte_range, length};
use super::{
    BYTES, DEPTH, IN_REGISTERS, Kind, MIN_MEMORY, Signature, Variable, Writer, host, maps,
};

/// The section of an entry whose context starts as `xdp_md` does, and goes on with these.
pub const HOOK: &str = "hook";
pub const HOOK_WRITABLE: std::ops::Range<u32> = 24..40;
/// A pointer of eight bytes to the packet, which is the last field.
pub const HOOK_DATA: std::ops::Range<u32> = 40..48;
/// The same, with a read-only packet.
pub const TAP: &str = "tap";
/// The section of an entry whose context is a struct of `MIN_MEMORY` bytes, writable but for a word.
pub const REGISTERS: &str = "registers";
/// The buffer that only [`ended_loan`] borrows.
const RETURNED_BUFFER: u32 = 2;

/// Loads or stores at `offset` from `pointer`, with any size that ends by `end`.
pub(super) fn access(w: &mut Writer, pointer: Variable, offset: usize, end: usize, is_store: bool) {
    let (name, size) = if is_store { w.pick(&SIZES) } else { w.pick(&LOADS) };
    let offset = w.about(offset.min(end - size));
    w.number(0);
    let at = format!("[r{}{offset:+}]", w.in_register(pointer, 1));
    if is_store {
        return emit!(w, "stx{name} {at}, r0");
    }
    emit!(w, "{name} r0, {at}");
    w.observe(0);
}

pub(super) fn access_bytes(w: &mut Writer, pointer: Variable) {
    let (offset, is_store) = (w.random.usize(..MIN_MEMORY), w.one_in(2));
    access(w, pointer, offset, MIN_MEMORY, is_store);
}

pub(super) fn context_field(w: &mut Writer) {
    let Some(context) = w.body.context.filter(|_| w.body.is_hook) else { return };
    match w.random.u32(..5) {
        0 => {
            emit!(w, "ldxdw r0, [r{}+{}]", w.in_register(context, 1), HOOK_DATA.start);
            w.assign(Kind::Pointer(BYTES), 0);
        }
        1 => {
            w.read(context, 1);
            emit!(w, "add r1, {}", w.about(HOOK_WRITABLE.start as usize));
            length(w, 2, HOOK_WRITABLE.len());
            emit!(w, "call {}", w.pick(&["direct_sum", "direct_fill", "host_sum", "host_fill"]));
            w.observe(0);
        }
        choice => {
            let offset = w.random.u32(HOOK_WRITABLE) as usize;
            access(w, context, offset, HOOK_WRITABLE.end as usize, choice == 2);
        }
    }
}

pub(super) fn direct_helper(w: &mut Writer) {
    let (first, second) = (w.need(Kind::Pointer(BYTES)), w.need(Kind::Pointer(BYTES)));
    let room = byte_range(w, first, 1);
    match w.random.u32(..6) {
        0 => emit!(w, "call direct_word"),
        1 => {
            let room = room.min(byte_range(w, second, 3));
            length(w, 2, room);
            emit!(w, "mov r4, r2; call direct_move");
        }
        2 if !w.maps.is_empty() => {
            let number = w.random.usize(..w.maps.len());
            maps::key(w);
            w.read(first, 3);
            emit!(w, "lddw r1, m{number}");
            if w.one_in(3) {
                emit!(w, "jeq r0, 0, +2; lddw r1, m0");
            }
            emit!(w, "call direct_entry");
        }
        3 if let Some(context) = w.body.context => {
            let argument = if w.is_wild() { first } else { context };
            w.read(argument, 1);
            emit!(w, "call direct_context");
        }
        _ => {
            length(w, 2, room);
            emit!(w, "{}", w.pick(&["call direct_fill", "call 10", "mov r3, 10; callx r3"]));
        }
    }
    w.observe(0);
}

/// Has a direct helper zero some fields of an object, which must then hold no pointers.
pub(super) fn clear_fields(w: &mut Writer) {
    let (pointer, shape) = any_pointer(w);
    let words = w.shapes[shape].size() / 8;
    let first = w.random.usize(..words);
    let len = 8 * w.random.usize(1..=words - first);
    w.read(pointer, 1);
    emit!(w, "add r1, {}; mov r2, {}; call direct_clear", w.about(8 * first), w.about(len));
}

/// Has the host call a function a few times. That gets its depth and two more arguments passed on,
/// and then the round's number and a loan.
pub(super) fn callback(w: &mut Writer) {
    let is_wild = w.is_wild();
    let fits = |it: &Signature| {
        let mut given = it.parameters.iter().skip(2).zip([Kind::Number, Kind::Pointer(BYTES)]);
        given.all(|(a, b)| *a == b) && (it.parameters.len() <= IN_REGISTERS || is_wild)
    };
    let fitting: Vec<_> = (0..w.signatures.len()).filter(|&it| fits(&w.signatures[it])).collect();
    let Some(signature) = w.random.choice(fitting) else { return };
    let Signature { parameters, result, .. } = w.signatures[signature].clone();
    let passed: Vec<_> = parameters.iter().take(2).map(|&kind| w.need(kind)).collect();
    let (function, done) = (w.need(Kind::Function(signature)), w.label());
    w.read(w.body.variables[DEPTH], 1);
    emit!(w, "jsle r1, 0, {done}; sub r1, 1; mov r2, 0; mov r3, 0");
    (2..).zip(passed).for_each(|(register, argument)| w.read(argument, register));
    if w.one_in(2) {
        w.read(function, 4);
    } else {
        emit!(w, "lddw r4, f{}", w.any_function(signature));
    }
    emit!(w, "mov r5, {}; call host_repeat", w.random.u32(..4));
    if result == Kind::Number {
        w.observe(0);
    }
    emit!(w, "{done}:");
}

/// Borrows a buffer and gives it back. Now and then the pointer is used once more, even after the
/// same bytes have been lent again.
pub(super) fn ended_loan(w: &mut Writer) {
    w.scope(|w| {
        emit!(w, "mov r1, {RETURNED_BUFFER}; call host_lend");
        let loan = w.declare_hidden(0);
        (0..w.random.u32(..3)).for_each(|_| access_bytes(w, loan));
        w.read(loan, 1);
        emit!(w, "add r1, {}; call host_return", w.about(0));
        w.observe(0);
        if w.wildness != 0 && w.one_in(4) {
            if w.one_in(2) {
                emit!(w, "mov r1, {RETURNED_BUFFER}; call host_lend");
            }
            access_bytes(w, loan);
        }
    });
}

/// Moves the ends of the packet, uses old and new pointers to it, and moves them back.
pub(super) fn resized_packet(w: &mut Writer) {
    let (Some(context), Some((stale, _))) = (w.body.context, w.body.memory) else { return };
    let (head, tail) = (w.pick(&[0, 0, 1, 4, 14, -4, -9]), w.pick(&[0, 0, -1, -8, -20, 3, 9]));
    let (left, done) = ((MIN_MEMORY as i32 - head + tail) as usize, w.label());
    let resize = |w: &mut Writer, sign: i32| {
        w.read(context, 1);
        emit!(w, "mov r2, {}; mov r3, {}; call host_resize", sign * head, sign * tail);
        w.observe(0);
    };
    // The same access before and after tempts the optimiser to reuse its check or its value.
    let offset = w.random.usize(..MIN_MEMORY);
    access(w, stale, offset, MIN_MEMORY, false);
    resize(w, 1);
    emit!(w, "jne r0, 0, {done}");
    w.scope(|w| {
        let end = if w.wildness != 0 && w.one_in(4) { MIN_MEMORY } else { left.min(MIN_MEMORY) };
        let is_store = w.one_in(3);
        access(w, stale, offset, end, is_store);
        host::packet_header(w);
    });
    if !w.is_wild() {
        resize(w, -1);
    }
    emit!(w, "{done}:");
}
