//! Statements that use what clang has added to RFC 9669, and the calls that a C library needs.
//!
//! Stack arguments and pairs are part of a [`Signature`](super::Signature), and large frames of a
//! [`Frame`](super::Frame).

use super::control::nested_block;
use super::statements::any_pointer;
use super::{Home, Kind, Writer};

/// How many `may_goto`s a call passes before they jump.
const BUDGET: u32 = 8 << 20;

/// A `switch` by a table of labels, whose cases may fall through.
pub fn jump_table(w: &mut Writer) {
    if !w.body.is_declared {
        return;
    }
    let cases: Vec<_> = (0..w.random.u32(1..7)).map(|_| w.label()).collect();
    let (table, done, entries) = (w.label(), w.label(), w.random.usize(1..10));
    w.tables.push(format!("{table}:"));
    for _ in 0..entries {
        w.tables.push(format!(".quad {}", cases[w.random.usize(..cases.len())]));
    }
    let target = w.random.u8(..5);
    w.index(1, entries, &done);
    emit!(w, "lsh r1, 3; lddw r2, {table}; add r2, r1; ldxdw r{target}, [r2]");
    if w.is_wild() {
        emit!(w, "add r{target}, {}", w.pick(&[-8, 1, 8, 16, 1 << 20]));
    }
    emit!(w, "gotox r{target}");
    for case in cases {
        emit!(w, "{case}:; mov r0, {}", w.constant());
        w.observe(0);
        if w.one_in(3) {
            nested_block(w);
        }
        if !w.one_in(4) {
            emit!(w, "ja {done}");
        }
    }
    emit!(w, "{done}:");
}

/// A loop as threaded code has it: a variable holds the label of the next step.
pub fn threaded_loop(w: &mut Writer) {
    if !w.body.is_declared {
        return;
    }
    let (top, more, done) = (w.label(), w.label(), w.label());
    w.scope(|w| {
        emit!(w, "mov r0, {}; lddw r1, {top}", w.random.u32(1..5));
        let (counter, next) = (w.declare(Kind::Number, 0, true), w.declare_hidden(1));
        emit!(w, "{top}:");
        nested_block(w);
        let register = w.in_register(counter, 0);
        emit!(w, "sub r{register}, 1");
        w.write(counter, register);
        emit!(w, "jsgt r{register}, 0, {more}; lddw r1, {done}");
        w.write(next, 1);
        emit!(w, "{more}:; gotox r{}", w.in_register(next, 2));
    });
    emit!(w, "{done}:");
}

/// No run is long enough to spend the budget, so now and then it is written to where the linker keeps it.
pub fn may_goto(w: &mut Writer) {
    let spent = w.label();
    if w.one_in(3) {
        let word = 1 + usize::from(w.body.uses_callers_area != w.is_wild());
        let below = w.body.frame.size() + 8 * word;
        emit!(w, "stw [r10-{below}], {}", BUDGET - w.random.u32(..3));
    }
    emit!(w, "may_goto {spent}; mov r0, {}", w.constant());
    w.observe(0);
    nested_block(w);
    emit!(w, "{spent}:");
}

/// Seldom ends the whole call, from whatever depth it is at.
pub fn end_early(w: &mut Writer) {
    let stay = w.label();
    (0..3).for_each(|_| w.branch(&stay));
    w.number(1);
    emit!(w, "call {}; {stay}:", w.pick(&["_Exit", "_Exit", "abort", "__bpf_trap"]));
}

pub fn size_of_object(w: &mut Writer) {
    let (pointer, shape) = any_pointer(w);
    let is_in_heap = |home: &Home| matches!(home, Home::Heap | Home::Interior);
    if shape != super::BYTES && w.shapes[shape].homes.iter().all(is_in_heap) || w.is_wild() {
        w.read(pointer, 1);
        emit!(w, "add r1, {}; call gc_size", w.pick(&[0, 0, 0, 3, 8, -1, 4000]));
        w.observe(0);
    }
}

/// Puts two pointers side by side at any alignment, moves them to another, and takes one back.
pub fn packed_pointers(w: &mut Writer) {
    let pointers = [(); 2].map(|()| any_pointer(w).0);
    let (from, to, apart) = (w.random.usize(..16), w.random.usize(..16), w.random.usize(8..13));
    emit!(w, "mov r1, 1; mov r2, 40; call gc_calloc");
    for (offset, pointer) in [from, from + apart].into_iter().zip(pointers) {
        emit!(w, "stxdw [r0+{offset}], r{}", w.in_register(pointer, 1));
    }
    emit!(w, "mov r1, r0; add r1, {to}; mov r2, r0; add r2, {from}");
    let which = w.random.usize(..2);
    emit!(w, "mov r3, {}; call memmove; ldxdw r0, [r0+{}]", w.about(apart + 8), which * apart);
    w.assign(pointers[which].kind, 0);
}
