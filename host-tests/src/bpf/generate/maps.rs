//! Maps, and the statements that look up, update and delete.

use super::numbers::{LOADS, SIZES};
use super::pieces::{maybe, unknown_zero};
use super::{BYTES, Kind, MIN_MEMORY, Writer};

const TYPES: [&str; 6] =
    ["array", "percpu_array", "hash", "percpu_hash", "lru_hash", "lru_percpu_hash"];
const LOOKUP: u32 = 1;
const UPDATE: u32 = 2;
const DELETE: u32 = 3;
/// `BPF_F_RDONLY_PROG`.
const READ_ONLY: u32 = 1 << 7;

#[derive(Clone, Copy)]
pub struct Map {
    pub kind: &'static str,
    pub key_size: u32,
    pub value_size: i64,
    pub is_writable: bool,
}

/// Declares a few maps, so small that they fill up. A value of the first can stand for `BYTES`.
pub fn declare(w: &mut Writer) {
    for number in 0..w.pick(&[0, 1, 2, 3]) {
        let kind = w.pick(&TYPES);
        let key_size = if kind.ends_with("array") { 4 } else { w.pick(&[1, 4, 6, 8, 13, 16]) };
        let value_size = if number == 0 { MIN_MEMORY as i64 } else { w.pick(&[1, 4, 8, 12, 61]) };
        let (entries, is_writable) = (w.random.u32(1..6), number == 0 || !w.one_in(8));
        let flags = if is_writable { 0 } else { READ_ONLY };
        emit!(w, ".map m{number}, {kind}, {key_size}, {value_size}, {entries}, {flags}");
        w.maps.push(Map { kind, key_size, value_size, is_writable });
    }
}

/// Writes a key in the frame or in a global, and gives the code that points `r2` at it.
pub fn key(w: &mut Writer) -> String {
    let locate = match w.one_in(4).then(|| w.reserve(16, 400)).flatten() {
        Some(below) => format!("mov r2, r10; add r2, -{below}"),
        None => "lddw r2, key".into(),
    };
    w.number(0);
    emit!(w, "and r0, {}; {locate}; stxdw [r2], r0", w.pick(&[0, 1, 3, 7]));
    locate
}

/// Points `r0` at a value of map `number`, which is added if need be, or jumps to `none`.
pub fn find_or_add(w: &mut Writer, number: usize, none: &str) {
    let (key, found) = (key(w), w.label());
    let arguments = format!("lddw r1, m{number}; {key}");
    emit!(w, "{arguments}; call {LOOKUP}; jne r0, 0, {found}");
    emit!(w, "{arguments}; lddw r3, constants; mov r4, 1; call {UPDATE}");
    emit!(w, "{arguments}; call {LOOKUP}");
    if !w.is_wild() {
        emit!(w, "jeq r0, 0, {none}");
    }
    emit!(w, "{found}:");
}

/// Updates or deletes an entry.
pub fn change(w: &mut Writer) {
    if !w.maps.is_empty() {
        let number = w.random.usize(..w.maps.len());
        change_map(w, number);
    }
}

fn change_map(w: &mut Writer, number: usize) {
    let value = w.need(Kind::Pointer(BYTES));
    key(w);
    w.read(value, 3);
    // The value may end where its object does.
    let skip = w.about(MIN_MEMORY - w.maps[number].value_size as usize);
    let skip = w.pick(&[0, skip]);
    emit!(w, "add r3, {skip}; mov r4, {}; lddw r1, m{number}", w.pick(&[0, 0, 0, 1, 2, 3]));
    emit!(w, "call {}", w.pick(&[UPDATE, UPDATE, DELETE]));
    w.observe(0);
}

/// Uses a value, perhaps after its entry has been replaced, deleted or evicted.
pub fn use_value(w: &mut Writer) {
    if w.maps.is_empty() {
        return;
    }
    let (number, done) = (w.random.usize(..w.maps.len()), w.label());
    let Map { value_size, is_writable, .. } = w.maps[number];
    w.scope(|w| {
        find_or_add(w, number, &done);
        let value = w.declare_hidden(0);
        for _ in 0..w.random.u32(1..4) {
            if w.one_in(3) {
                change_map(w, number);
            }
            let is_store = w.one_in(2) && (is_writable || w.is_wild());
            let (name, size) = if is_store { w.pick(&SIZES) } else { w.pick(&LOADS) };
            let Some(last) = (value_size as usize).checked_sub(size) else { continue };
            let at = w.random.usize(..=last);
            let at = format!("[r{}{:+}]", w.in_register(value, 1), w.about(at));
            if is_store {
                w.number(0);
                emit!(w, "stx{name} {at}, r0");
            } else {
                emit!(w, "{name} r0, {at}");
                w.observe(0);
            }
        }
    });
    emit!(w, "{done}:");
}

/// Looks a key up in one map, and again in what may be that map or another, and subtracts the two values. The
/// key is in one of two sections.
pub fn look_up_twice(w: &mut Writer) {
    if w.maps.is_empty() {
        return;
    }
    let number = w.random.usize(..w.maps.len());
    let other = (number + 1) % w.maps.len();
    let (chosen, done) = (w.label(), w.label());
    w.scope(|w| {
        emit!(w, "lddw r2, key");
        maybe(w, "lddw r2, spare_key");
        let key = w.declare_hidden(2);
        emit!(w, "stdw [r2], 0; lddw r1, m{number}; lddw r3, constants; mov r4, 1; call {UPDATE}");
        w.read(key, 2);
        emit!(w, "lddw r1, m{number}; call {LOOKUP}; jeq r0, 0, {done}");
        let first = w.declare_hidden(0);
        w.number(0);
        emit!(w, "and r0, 1; lddw r1, {}; stxw [r1], r0", w.pick(&["key", "spare_key"]));
        unknown_zero(w, 3);
        emit!(w, "lddw r1, m{number}; jeq r3, 0, {chosen}; lddw r1, m{other}; {chosen}:");
        w.read(key, 2);
        emit!(w, "call {LOOKUP}");
        w.read(first, 1);
        emit!(w, "jeq r0, 0, {done}; jne r0, r1, {done}; sub r0, r1");
        w.observe(0);
        if w.wildness != 0 {
            emit!(w, "ldxb r0, [r0]");
        }
    });
    emit!(w, "{done}:");
}
