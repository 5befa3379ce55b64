//! What the analysis concludes from one access or from a loop's shape, tried at the edges of where that holds.

use super::numbers::{LOADS, SIZES};
use super::pieces::{maybe, unknown_zero};
use super::{BYTES, FRAME, Kind, MIN_MEMORY, Writer};

/// Spills an index, and reloads it in a loop. It may come back as it was, or by way of slots that take
/// turns, so that it changes only in a later round.
pub fn reloading_loop(w: &mut Writer) {
    let (bytes, again, done) = (w.need(Kind::Pointer(BYTES)), w.label(), w.label());
    let count = w.random.usize(1..4);
    let Some(below) = w.reserve(8 * count, FRAME) else { return };
    let slot = |number: usize| format!("[r10-{}]", below - 8 * number);
    w.number(2);
    emit!(w, "and r2, 127");
    (0..count).for_each(|it| emit!(w, "stxdw {}, r2", slot(it)));
    w.read(bytes, 1);
    emit!(w, "jge r2, {}, {done}; mov r4, 0", w.about(MIN_MEMORY));
    emit!(w, "{again}:; mov r0, r1; add r0, r2; ldxb r0, [r0]; add r0, r2");
    w.observe(0);
    let reload = format!("ldxdw r2, {}", slot(0));
    if w.one_in(2) {
        maybe(w, &reload)
    } else {
        emit!(w, "{reload}")
    }
    (1..count).for_each(|it| emit!(w, "ldxdw r3, {}; stxdw {}, r3", slot(it), slot(it - 1)));
    emit!(w, "stxdw {}, r{}", slot(count - 1), w.pick(&[2, 2, 4]));
    emit!(w, "add r4, 1; jne r4, 6, {again}; {done}:");
}

/// Gives a memory function a pointer that may be null or far away, which is no fault if the length is 0.
pub fn empty_range(w: &mut Writer) {
    let (bytes, done) = (w.need(Kind::Pointer(BYTES)), w.label());
    let len = if w.is_wild() { 1 } else { 0 };
    w.scope(|w| {
        w.read(bytes, 1);
        let strays = w.pick(&["mov r1, 0", "add r1, -64"]);
        maybe(w, strays);
        let pointer = w.declare_hidden(1);
        emit!(w, "mov r2, r1; mov r3, {len}; call {}", w.pick(&["memcpy", "memcmp"]));
        w.read(pointer, 1);
        w.read(bytes, 2);
        emit!(w, "jne r1, r2, {done}; mov r2, r1; mov r3, 8; call memcmp");
        w.read(pointer, 1);
        emit!(w, "ldxb r0, [r1+63]");
        w.observe(0);
        emit!(w, "{done}:");
        w.read(pointer, 1);
        emit!(w, "mov r0, 1; jeq r1, 0, +1; mov r0, 2");
        w.observe(0);
    });
}

/// Reaches fields near both ends of one of two objects, in any order, from a place that is not known. In a
/// wild program the last often has one byte outside.
pub fn fields_at_the_ends(w: &mut Writer) {
    const SIZE: usize = 24;
    emit!(w, "mov r1, 1; mov r2, {}; call gc_calloc", 2 * SIZE);
    w.scope(|w| {
        let larger = w.declare_hidden(0);
        emit!(w, "mov r1, 1; mov r2, {SIZE}; call gc_calloc; mov r1, r0");
        w.read(larger, 2);
        unknown_zero(w, 3);
        let place = w.random.i64(-16..40);
        emit!(w, "jeq r3, 0, +1; mov r1, r2; add r3, {place}; add r1, r3");
        for left in (0..w.random.u32(1..4)).rev() {
            let is_store = w.one_in(2);
            let (name, size) = if is_store { w.pick(&SIZES) } else { w.pick(&LOADS) };
            let last = (SIZE - size) as i64;
            let is_outside = left == 0 && w.wildness != 0 && w.one_in(2);
            let starts = if is_outside { [-1, -1, last + 1] } else { [0, 1, last] };
            let at = format!("[r1{:+}]", w.pick(&starts) - place);
            match is_store {
                true => emit!(w, "st{name} {at}, {}", w.constant()),
                false => {
                    emit!(w, "{name} r0, {at}");
                    w.observe(0);
                }
            }
        }
    });
}

/// Reads through what is a pointer into one section, or else a number, which only a wild program uses.
pub fn section_or_number(w: &mut Writer) {
    let done = w.label();
    w.number(2);
    emit!(w, "and r2, 7; lddw r1, constants; add r1, r2; mov r3, 0");
    let number = w.pick(&["mov r1, 0; mov r3, 1", "mul r1, 1; mov r3, 1"]);
    maybe(w, number);
    if !w.is_wild() {
        emit!(w, "jne r3, 0, {done}");
    }
    for start in [0, MIN_MEMORY - 7 - 4] {
        emit!(w, "ldxw r0, [r1{:+}]", w.about(start));
        w.observe(0);
    }
    emit!(w, "{done}:");
}

/// Scales an index by a pointer into the frame, whose low bits are the same on every engine. They are not
/// those of its offset once the frame is cut.
pub fn shift_by_pointer(w: &mut Writer) {
    let (bytes, count) = (w.need(Kind::Pointer(BYTES)), w.random.i32(1..4));
    let (below, done) = (w.pick(&[16, 32, 48, 64]), w.label());
    w.number(2);
    emit!(w, "and r2, 7; mov r3, r10; add r3, {}; ldxb r0, [r3]; lsh r2, r3", count - below);
    w.read(bytes, 1);
    if w.wildness == 0 {
        emit!(w, "jge r2, {MIN_MEMORY}, {done}");
    }
    emit!(w, "add r1, r2; ldxb r0, [r1]");
    w.observe(0);
    emit!(w, "{done}:");
}
