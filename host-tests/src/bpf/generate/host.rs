//! Statements that call helpers, or use what the host lends.

use super::numbers::SIZES;
use super::statements::{any_pointer, byte_range, length, receive};
use super::{BYTES, HOSTED, Kind, Writer};

/// Gives the host an object to keep, and takes back the one before.
pub fn object(w: &mut Writer) {
    let (pointer, done) = (w.need(Kind::Pointer(HOSTED)), w.label());
    w.read(pointer, 1);
    emit!(w, "call {}", w.pick(&["host_swap", "host_swap", "host_wrap; ldxdw r0, [r0]"]));
    w.scope(|w| receive(w, Kind::Pointer(HOSTED), &done));
    emit!(w, "{done}:");
}

pub fn bytes(w: &mut Writer) {
    let pointer = w.need(Kind::Pointer(BYTES));
    let room = byte_range(w, pointer, 1);
    length(w, 2, room);
    emit!(w, "{}", w.pick(&["call host_sum", "call host_fill", "call 9", "mov r3, 9; callx r3"]));
    w.observe(0);
}

/// A helper must find the same bytes in a word as the program does, even if it is a pointer.
pub fn sum_of_pointers(w: &mut Writer) {
    let (pointer, shape) = any_pointer(w);
    let is_read_only = w.one_in(3);
    let skip = 8 * w
        .random
        .usize(..if is_read_only { w.shapes.len() } else { w.shapes[shape].size() / 8 });
    let locate = |w: &mut Writer| {
        if is_read_only {
            emit!(w, "lddw r1, globals")
        } else {
            w.read(pointer, 1)
        }
        emit!(w, "add r1, {skip}");
    };
    locate(w);
    emit!(w, "mov r2, 8; call {}", w.pick(&["host_sum", "direct_sum"]));
    locate(w);
    emit!(w, "ldxdw r1, [r1]");
    (0..8).for_each(|_| emit!(w, "mov r2, r1; and r2, 255; sub r0, r2; rsh r1, 8"));
    w.observe(0);
}

/// Takes the packet from an XDP context again, by the routes that the analysis sees least of.
pub fn reread_context(w: &mut Writer) {
    let Some(context) = w.body.context else { return };
    w.read(context, 2);
    if w.one_in(4) {
        emit!(
            w,
            "lddw r1, context; stxdw [r1], r2; {}; lddw r1, context",
            w.pick(&["mov r0, 0", "mov r1, 8; mov r2, 1; call gc_calloc"])
        );
        emit!(w, "ldxdw r2, [r1]");
    }
    match (w.random.u32(..4), w.reserve(8, 400)) {
        (0, Some(below)) => {
            emit!(w, "mov r1, r10; add r1, -{below}; mov r3, 8; call memcpy; ldxw r0, [r0]");
        }
        (1, _) => {
            w.number(1);
            emit!(w, "and r1, 8; add r2, r1; ldxw r0, [r2]");
        }
        (2, _) => emit!(w, "ldxw r0, [r2+4]; sub r0, {}", w.about(super::MIN_MEMORY)),
        _ => {
            emit!(w, "ldxw r0, [r2+{}]; ldxw r2, [r2]", w.pick(&[12, 16]));
            emit!(w, "and r0, 0; add r0, r2");
        }
    }
    if w.one_in(3) {
        emit!(w, "lddw r1, packet; stxdw [r1], r0");
    }
    w.assign(Kind::Pointer(BYTES), 0);
}

/// Reads or writes a header of the packet behind a comparison with its end, as Linux demands.
pub fn packet_header(w: &mut Writer) {
    let Some(context) = w.body.context else { return };
    let (done, len) = (w.label(), w.pick(&[8, 14, 20, 34, 60, 66, 70]));
    w.read(context, 2);
    emit!(w, "ldxw r1, [r2]; ldxw r3, [r2+4]");
    if w.one_in(2) {
        // The header before it says how long it is.
        emit!(w, "jge r1, r3, {done}; ldxb r2, [r1]; and r2, 15; lsh r2, 2; add r1, r2");
    }
    emit!(w, "mov r2, r1");
    let rest = if w.is_far() { w.displace(2, 4, len as i64) } else { len as i64 };
    emit!(w, "add r2, {rest}; {}, {done}", w.pick(&["jgt r2, r3", "jlt r3, r2", "jge r2, r3"]));
    for _ in 0..w.random.u32(1..5) {
        let (suffix, size) = w.pick(&SIZES);
        let anywhere = w.random.usize(..=len - size);
        let at = w.pick(&[anywhere, len - size]);
        let at = format!("[r1{:+}]", w.about(at));
        emit!(w, "ldx{suffix} r0, {at}");
        w.observe(0);
        if w.one_in(3) {
            w.step(0, 4);
            emit!(w, "stx{suffix} {at}, r0");
        }
    }
    emit!(w, "{done}:");
}

/// Stores a pointer through one that leads to the heap on some runs, and to bytes that may be lent on others.
/// Those must get the bits that the program sees, and never a real address.
pub fn stored_address(w: &mut Writer) {
    let ((stored, _), bytes) = (any_pointer(w), w.need(Kind::Pointer(BYTES)));
    w.scope(|w| {
        let bytes = if w.one_in(2) {
            bytes
        } else {
            emit!(w, "mov r1, {}; call host_lend", w.random.u32(..2));
            w.declare_hidden(0)
        };
        let done = w.label();
        emit!(w, "mov r1, 8; mov r2, 1; call gc_calloc; mov r3, r0");
        w.number(0);
        w.read(bytes, 1);
        w.read(stored, 2);
        emit!(w, "and r0, 1; jeq r0, 0, +1; mov r3, r1; stxdw [r3], r2; jeq r0, 0, {done}");
        emit!(w, "ldxdw r0, [r1]; stdw [r1], 0; mul r0, 1; mul r2, 1; sub r0, r2; {done}:");
        w.observe(0);
    });
}
