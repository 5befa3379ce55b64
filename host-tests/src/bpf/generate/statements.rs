//! The table of statements, and those that compute and access memory.

use super::numbers::{LOADS, SIZES};
use super::pointers::Field;
use super::{
    BYTES, CHECKSUM, Kind, Location, MIN_MEMORY, Variable, Writer, boundary, bounds, control,
    extensions, far, host, linux, maps, pieces, precision,
};

pub type Statement = fn(&mut Writer);

/// Each with its weight. Every program has the first.
pub const STATEMENTS: &[(usize, Statement)] = &[
    (4, load),
    (6, load),
    (6, store),
    (6, store),
    (4, link_new),
    (4, compute),
    (3, compute_in_place),
    (4, make),
    (2, try_to_make),
    (1, ask_for_room),
    (2, copy_variable),
    (2, inspect),
    (1, disguise),
    (2, compare_pointers),
    (1, derived_across_call),
    (2, atomic),
    (1, copy_field),
    (2, copy_object),
    (2, byte_functions),
    (2, gather_bytes),
    (2, publish),
    (1, pun_in_frame),
    (1, spill_halves),
    (2, pieces::shared_spill),
    (2, pieces::contest_with_spill),
    (1, pieces::piece_of_map_value),
    (2, pieces::relay_in_parts),
    (2, pieces::scatter),
    (2, pieces::signed_test_of_half),
    (2, pieces::lockstep_loop),
    (1, pieces::sum_of_bytes),
    (2, pieces::relative_pointer),
    (2, pieces::store_back),
    (2, precision::reloading_loop),
    (1, precision::empty_range),
    (2, precision::fields_at_the_ends),
    (1, precision::section_or_number),
    (1, precision::shift_by_pointer),
    (2, bounds::small_fields),
    (2, bounds::relatives),
    (1, host::object),
    (1, host::bytes),
    (1, host::sum_of_pointers),
    (1, host::stored_address),
    (3, host::reread_context),
    (4, host::packet_header),
    (3, boundary::context_field),
    (2, boundary::direct_helper),
    (1, boundary::clear_fields),
    (2, boundary::callback),
    (1, boundary::ended_loan),
    (3, boundary::resized_packet),
    (6, far::boundaries),
    (2, far::hidden_number),
    (2, maps::change),
    (2, maps::use_value),
    (2, maps::look_up_twice),
    (5, linux::resized_packet),
    (3, linux::record),
    (2, linux::locked_value),
    (3, linux::tail_call),
    (2, linux::each_round),
    (3, linux::inner_map),
    (3, control::diamond),
    (1, control::switch),
    (3, control::counted_loop),
    (3, control::array_loop),
    (2, control::memory_loop),
    (2, control::list_loop),
    (1, control::irreducible_loop),
    (1, control::early_return),
    (4, control::call),
    (3, control::call),
    (2, extensions::jump_table),
    (1, extensions::threaded_loop),
    (1, extensions::may_goto),
    (1, extensions::end_early),
    (1, extensions::size_of_object),
    (1, extensions::packed_pointers),
];

pub fn any_pointer(w: &mut Writer) -> (Variable, usize) {
    let known = w.find(|variable| matches!(variable.kind, Kind::Pointer(_))).map(|v| v.kind);
    let shape = match known {
        Some(Kind::Pointer(shape)) if w.one_in(2) => shape,
        _ => w.any_shape(),
    };
    (w.need(Kind::Pointer(shape)), shape)
}

/// Runs `access` on a field in `r1` and `r2`, unless its index is out of range. `access` may jump
/// to the label that it gets, and finds a variable of each kind that the shape has.
fn with_field(w: &mut Writer, access: impl FnOnce(&mut Writer, Field, &str)) {
    let (pointer, shape) = any_pointer(w);
    for kind in w.shapes[shape].fields.clone() {
        w.need(kind);
    }
    let done = w.label();
    w.scope(|w| {
        let field = w.field(pointer, shape, 1, &done);
        access(w, field, &done);
    });
    emit!(w, "{done}:");
}

/// Takes what was loaded from a field into `r0`.
pub fn receive(w: &mut Writer, kind: Kind, if_null: &str) {
    if kind == Kind::Number {
        w.observe(0);
    } else if w.one_in(4) {
        emit!(w, "mov r3, 1; jeq r0, 0, +1; mov r3, 0; jne r3, 0, {if_null}");
    } else if !w.is_wild() {
        emit!(w, "jeq r0, 0, {if_null}");
    }
    w.assign(kind, 0);
}

/// A value for a field into `to`, with no other register changed.
pub fn value_for_field(w: &mut Writer, kind: Kind, to: u8) {
    match w.variable(kind) {
        Some(variable) if kind != Kind::Number && !w.one_in(8) => w.read(variable, to),
        _ if kind == Kind::Number => w.number(to),
        _ => emit!(w, "mov r{to}, 0"),
    }
}

fn load(w: &mut Writer) {
    with_field(w, |w, field, done| {
        let is_narrow = field.kind == Kind::Number && w.one_in(2) || w.is_wild();
        let (load, size) = if is_narrow { w.pick(&LOADS) } else { ("ldxdw", 8) };
        let acquires = !load.starts_with("ldxs") && w.one_in(8);
        let load = if acquires { load.replace("ldx", "ldax") } else { load.into() };
        emit!(w, "{load} r0, {}", field.at(w.random.usize(..=8 - size)));
        receive(w, field.kind, done);
    });
}

fn store(w: &mut Writer) {
    with_field(w, |w, field, _| {
        let is_narrow = field.kind == Kind::Number && w.one_in(2) || w.is_wild();
        let (suffix, size) = if is_narrow { w.pick(&SIZES) } else { ("dw", 8) };
        let at = field.at(w.random.usize(..=8 - size));
        if w.one_in(6) {
            return emit!(w, "st{suffix} {at}, {}", if is_narrow { w.constant() } else { 0 });
        }
        value_for_field(w, field.kind, 0);
        emit!(w, "{}{suffix} {at}, r0", if w.one_in(8) { "stlx" } else { "stx" });
    });
}

/// Stores a new object in an older one, where only the write barrier keeps it alive.
fn link_new(w: &mut Writer) {
    let (pointer, shape) = any_pointer(w);
    let number = w.random.usize(..w.shapes[shape].fields.len());
    w.fresh(w.shapes[shape].fields[number]);
    emit!(w, "stxdw [r{}+{}], r0", w.in_register(pointer, 1), 8 * number);
}

fn compute(w: &mut Writer) {
    let register = w.random.u8(..4);
    w.number(register);
    (0..w.random.u32(1..5)).for_each(|_| w.step(register, 4));
    w.assign(Kind::Number, register);
}

/// Keeps many numbers live at once, across one another's shifts and divisions.
fn compute_in_place(w: &mut Writer) {
    let live = w.random.u8(2..5);
    (0..live).for_each(|register| w.number(register));
    for _ in 0..w.random.u32(2..8) {
        let (to, from) = (w.random.u8(..live), w.random.u8(..live));
        let op = w.pick(&["add", "sub", "xor", "mul", "lsh", "rsh", "arsh", "div", "smod", "or"]);
        emit!(w, "{op}{} r{to}, r{from}", w.width());
    }
    (0..live).for_each(|register| w.observe(register));
}

fn make(w: &mut Writer) {
    let kind = Kind::Pointer(w.any_shape());
    w.fresh(kind);
    w.assign(kind, 0);
}

/// Asks for an object that fits on every engine, or on none.
fn try_to_make(w: &mut Writer) {
    let (shape, done) = (w.any_shape(), w.label());
    let (stride, elements) = (w.shapes[shape].stride(), w.shapes[shape].elements as i64);
    let too_many = w.pick(&[1 << 28, 1 << 31, 1 << 32, 1 << 61, i64::MIN, -8]) + elements;
    let count = w.pick(&[elements, elements, too_many]);
    if w.one_in(2) {
        w.hide(2, count)
    } else {
        emit!(w, "lddw r2, {count}")
    }
    emit!(w, "mov r1, {stride}; call gc_try_calloc");
    w.scope(|w| receive(w, Kind::Pointer(shape), &done));
    emit!(w, "mov r0, 1");
    w.observe(0);
    emit!(w, "{done}:");
}

/// The figure differs between engines, but each has a little room. Asking for more collects.
/// The lines stay together, so that no mutation lets the figure itself be seen.
fn ask_for_room(w: &mut Writer) {
    let wanted = w.pick(&[1000, 1000, -1]);
    emit!(w, "mov r1, {wanted}\ncall gc_room\njlt r0, 1000, +1\nmov r0, 1000");
    w.observe(0);
}

fn copy_variable(w: &mut Writer) {
    let variable = w.find(|_| true).expect("a function has variables");
    w.read(variable, 0);
    w.assign(variable.kind, 0);
}

fn inspect(w: &mut Writer) {
    let (pointer, _) = any_pointer(w);
    w.inspect(pointer);
}

fn disguise(w: &mut Writer) {
    let (pointer, shape) = any_pointer(w);
    w.read(pointer, 0);
    w.disguise();
    w.assign(Kind::Pointer(shape), 0);
}

fn compare_pointers(w: &mut Writer) {
    let (left, shape) = any_pointer(w);
    let right = w.need(Kind::Pointer(shape));
    w.read(left, 1);
    w.read(right, 2);
    let (near, order) = (w.random.i32(-16..64), w.pick(&["jlt", "jle", "jgt", "jsge"]));
    emit!(w, "mov r0, 1");
    match w.random.u32(..7) {
        0 => emit!(w, "mul r1, 77; mul r2, 77; jne r1, r2, +1; mov r0, 2"),
        1 => emit!(w, "or r1, r2; jne r1, 0, +1; mov r0, 2"),
        2 => emit!(w, "mov r0, r1; add r0, {near}; sub r0, r1"),
        3 => emit!(w, "mov r2, r1; add r2, {near}; {order} r1, r2, +1; mov r0, 2"),
        4 => emit!(w, "mov r0, r1; add r0, {near}; and r0, 7"),
        5 => emit!(w, "{} r1, r2; jeq r1, 0, +1; mov r0, 2", w.pick(&["xor", "sub"])),
        _ => emit!(w, "{} r1, r2, +1; mov r0, 2", w.pick(&["jeq", "jne"])),
    }
    w.observe(0);
}

/// Only a pointer outside its object keeps that alive across an allocation.
fn derived_across_call(w: &mut Writer) {
    let (kind, far) = (Kind::Pointer(w.any_shape()), w.pick(&[8, 40, -8, 100_000, -1000]));
    w.fresh(kind);
    emit!(w, "add r0, {far}");
    let hidden = w.declare_hidden(0);
    make(w);
    w.read(hidden, 0);
    emit!(w, "sub r0, {far}");
    w.assign(kind, 0);
}

fn atomic(w: &mut Writer) {
    with_field(w, |w, field, done| {
        let is_number = field.kind == Kind::Number || w.is_wild();
        let width = if is_number { w.width() } else { "" };
        let at = field.at(if width.is_empty() { 0 } else { w.pick(&[0, 4]) });
        let (op, fetch) = (w.pick(&["add", "or", "and", "xor"]), w.pick(&["", "fetch "]));
        value_for_field(w, field.kind, 3);
        match w.random.u32(..4) {
            0 => emit!(w, "lock xchg{width} {at}, r3; mov r0, r3"),
            1 => emit!(w, "ldxdw r0, {}; lock cmpxchg{width} {at}, r3", field.at(0)),
            _ if is_number => emit!(w, "lock {fetch}{op}{width} {at}, r3; mov r0, r3"),
            2 => emit!(w, "mov r0, 0; lock fetch add {at}, r0"),
            _ => emit!(w, "mov r0, 0; lock cmpxchg {at}, r3"),
        }
        receive(w, field.kind, done);
    });
}

/// Copies a field to another object as clang does: untyped, and perhaps in halves.
fn copy_field(w: &mut Writer) {
    let (to, shape) = any_pointer(w);
    let from = w.need(Kind::Pointer(shape));
    let low = 8 * w.random.usize(..w.shapes[shape].size() / 8);
    let (to, from, high) = (w.in_register(to, 1), w.in_register(from, 2), low + 4);
    match w.random.u32(..5) {
        0 => {
            emit!(w, "ldxw r0, [r{from}+{low}]; ldxw r3, [r{from}+{high}]");
            emit!(w, "stxw [r{to}+{high}], r3; stxw [r{to}+{low}], r0");
        }
        1 => {
            emit!(w, "ldxw r0, [r{from}+{high}]; lsh r0, 32; ldxw r3, [r{from}+{low}]; or r0, r3");
            emit!(w, "stxdw [r{to}+{low}], r0");
        }
        2 => {
            emit!(w, "ldxdw r0, [r{from}+{low}]; stxw [r{to}+{low}], r0; rsh r0, 32");
            emit!(w, "stxw [r{to}+{high}], r0");
        }
        3 => emit!(w, "mov r0, 0; stxw [r{to}+{low}], r0; stxw [r{to}+{high}], r0"),
        _ => emit!(w, "ldxdw r0, [r{from}+{low}]; stxdw [r{to}+{low}], r0"),
    }
}

/// The memory functions on whole elements, pointers included.
fn copy_object(w: &mut Writer) {
    let (to, shape) = any_pointer(w);
    let from = w.need(Kind::Pointer(shape));
    let (stride, elements) = (w.shapes[shape].stride(), w.shapes[shape].elements);
    let (count, size) = (w.random.usize(1..=elements), w.shapes[shape].size());
    if w.one_in(6) {
        // Out to a buffer that need not be aligned, and back.
        emit!(
            w,
            "mov r1, 1; mov r2, {}; call gc_calloc; mov r1, r0; add r1, {}",
            size + 8,
            w.random.u32(..9)
        );
        w.read(from, 2);
        emit!(w, "mov r3, {size}; call memcpy; mov r2, r0; mov r3, {size}");
        w.read(to, 1);
        return emit!(w, "call memcpy");
    }
    for (register, pointer) in [(1, to), (2, from)] {
        w.read(pointer, register);
        let skip = stride * w.random.usize(..=elements - count);
        emit!(w, "add r{register}, {}", w.about(skip));
    }
    if w.one_in(3) {
        w.number(3);
        emit!(w, "mod r3, {}; mul r3, {stride}", count + 1);
    } else {
        emit!(w, "mov r3, {}", w.about(count * stride));
    }
    emit!(w, "{}", w.pick(&["call memcpy", "call memmove", "mov r2, 0; call memset"]));
}

/// A range of some bytes: its start into `register`. Gives the room after it.
pub fn byte_range(w: &mut Writer, pointer: Variable, register: u8) -> usize {
    let skip = w.random.usize(..MIN_MEMORY / 2);
    w.read(pointer, register);
    let rest = if w.is_far() { w.displace(register, 4, skip as i64) } else { skip as i64 };
    emit!(w, "add r{register}, {rest}");
    MIN_MEMORY - skip
}

/// A length of at most `room` into `register`.
pub fn length(w: &mut Writer, register: u8, room: usize) {
    if w.one_in(2) {
        w.number(register);
        return emit!(w, "mod r{register}, {}", w.about(room + 1));
    }
    let len = w.pick(&[0, 1, 2, 3, 4, 6, 8, 13, 16, 24, 32, room]);
    let len = w.about(len);
    if w.is_far() { w.far_number(register, len) } else { emit!(w, "mov r{register}, {len}") }
}

fn byte_functions(w: &mut Writer) {
    let (left, right) = (w.need(Kind::Pointer(BYTES)), w.need(Kind::Pointer(BYTES)));
    let room = byte_range(w, left, 1).min(byte_range(w, right, 2));
    length(w, 3, room);
    match w.random.u32(..3) {
        0 => emit!(w, "call memmove; ldxb r0, [r0]"),
        1 => emit!(w, "call memcmp"),
        _ => {
            w.number(2);
            emit!(w, "call memset; ldxb r0, [r0]");
        }
    }
    w.observe(0);
}

/// Builds a number from bytes or scatters one into them, in either order.
fn gather_bytes(w: &mut Writer) {
    let (pointer, count, is_big) =
        (w.need(Kind::Pointer(BYTES)), w.pick(&[2, 3, 4, 8]), w.one_in(2));
    let start = w.pick(&[0, 1, 5, MIN_MEMORY - count]);
    let (start, is_store) = (w.about(start), w.one_in(3));
    let mut bytes: Vec<_> = (0..count).collect();
    if w.one_in(2) {
        w.random.shuffle(&mut bytes);
    }
    w.read(pointer, 1);
    if is_store {
        w.number(0)
    } else {
        emit!(w, "mov r0, 0")
    }
    for byte in bytes {
        let (at, shift) = (start + byte as i64, 8 * if is_big { count - 1 - byte } else { byte });
        match is_store {
            true => emit!(w, "mov r2, r0; rsh r2, {shift}; stxb [r1{at:+}], r2"),
            false => emit!(w, "ldxb r2, [r1{at:+}]; lsh r2, {shift}; or r0, r2"),
        }
        if w.one_in(12) {
            emit!(w, "stb [r1{:+}], 7", start + 1);
        }
    }
    w.observe(0);
}

/// Leaves a trace in memory that shows how far a run got before it faulted.
fn publish(w: &mut Writer) {
    let pointer = w.body.memory.map_or_else(|| w.need(Kind::Pointer(BYTES)), |(memory, _)| memory);
    let (base, value) = (w.in_register(pointer, 1), w.in_register(w.body.variables[CHECKSUM], 0));
    emit!(w, "stxdw [r{base}+{}], r{value}", w.random.usize(..=MIN_MEMORY - 8));
}

/// Keeps two small values in one word of the frame, as clang spills 32-bit registers.
fn spill_halves(w: &mut Writer) {
    let Some(below) = w.reserve(8, 400) else { return };
    let ((suffix, size), sign) = (w.pick(&SIZES[..3]), w.pick(&["", "", "s"]));
    for at in [below, below - size] {
        w.number(0);
        w.step(0, 1);
        emit!(w, "stx{suffix} [r10-{at}], r0");
    }
    control::diamond(w);
    emit!(w, "ldx{sign}{suffix} r0, [r10-{below}]; ldx{suffix} r1, [r10-{}]", below - size);
    emit!(w, "{}{} r0, r1", w.pick(&["add", "xor", "mul"]), w.width());
    w.observe(0);
}

/// Reads and writes parts of a spilled number, directly or through a pointer to it.
fn pun_in_frame(w: &mut Writer) {
    let found =
        w.find(|v| v.kind == Kind::Number && !v.is_fixed && matches!(v.at, Location::Slot(_)));
    let Some(Variable { at: Location::Slot(below), .. }) = found else { return };
    let ((load, load_size), (suffix, size)) = (w.pick(&LOADS), w.pick(&SIZES));
    let (base, start) = if w.one_in(3) { (1, 0) } else { (10, -(below as i64)) };
    let (written, read) = (w.random.usize(..=8 - size), w.random.usize(..=8 - load_size));
    w.number(0);
    emit!(
        w,
        "mov r1, r10; add r1, -{below}; stx{suffix} [r{base}{:+}], r0",
        start + w.about(written)
    );
    emit!(w, "{load} r0, [r{base}{:+}]", start + w.about(read));
    w.observe(0);
}
