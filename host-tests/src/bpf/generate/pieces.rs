//! What large C programs do to the analysis: spills that share words, parts of pointers that are taken for
//! numbers, indices with no known bound, and counters that no branch tests.

use super::numbers::SIZES;
use super::statements::any_pointer;
use super::{BYTES, FRAME, Kind, MIN_MEMORY, Variable, Writer, maps};

/// A zero that the analysis seldom knows, into `to`.
pub fn unknown_zero(w: &mut Writer, to: u8) {
    emit!(w, "lddw r{to}, hidden; ldxdw r{to}, [r{to}]");
}

/// Some instructions that may or may not run. It uses `r5`.
pub fn maybe(w: &mut Writer, instructions: &str) {
    let skip = w.label();
    w.number(5);
    emit!(w, "jset r5, 1, {skip}; {instructions}; {skip}:");
}

/// Adds `r0`, which is below 57 and may have an owner, to a pointer, and reads there.
fn index_by_piece(w: &mut Writer, bytes: Variable) {
    w.read(bytes, 1);
    let sum = w.pick(&["add r1, r0", "add r0, r1; mov r1, r0", "add r1, 56; sub r1, r0"]);
    emit!(w, "{sum}; ldxb r0, [r1+{}]", w.about(7));
    w.observe(0);
}

/// Spills a pointer and then 32 bits to one word, which keeps the pointer's owner.
pub fn shared_spill(w: &mut Writer) {
    let (bytes, (pointer, shape)) = (w.need(Kind::Pointer(BYTES)), any_pointer(w));
    let Some(below) = w.reserve(8, FRAME) else { return };
    let word = format!("[r10-{below}]");
    w.read(pointer, 2);
    match w.one_in(3) {
        true => maybe(w, &format!("stxdw {word}, r2")),
        false => emit!(w, "stxdw {word}, r2"),
    }
    if w.one_in(2) {
        w.number(0);
        emit!(w, "and r0, 56; stxw {word}, r0");
        maybe(w, &format!("stw {word}, 5"));
        emit!(w, "ldxw r0, {word}");
        return index_by_piece(w, bytes);
    }
    // The same bits come back as a number, and make a pointer again.
    let (done, store) = (w.label(), format!("stxw {word}, r0"));
    emit!(w, "mov r0, r2; mul r0, 1");
    if w.one_in(2) {
        maybe(w, &store)
    } else {
        emit!(w, "{store}")
    }
    match w.one_in(4) {
        true => emit!(w, "ldxdw r1, {word}"),
        false => emit!(w, "ldxw r1, {word}; rsh r0, 32; lsh r0, 32; or r1, r0"),
    }
    emit!(w, "jne r1, r2, {done}");
    w.inspect_object(shape, 1);
    emit!(w, "{done}:");
}

/// Lets a pointer compete with the owner that a spill has left behind, and whose bits nothing asks for. The word
/// under that one's header has the pointer's bits, so it wins if that word is taken for its virtual address.
pub fn contest_with_spill(w: &mut Writer) {
    let Some(below) = w.reserve(8, FRAME) else { return };
    let (word, array) = (format!("[r10-{below}]"), "mov r1, 8; call gc_calloc");
    w.scope(|w| {
        emit!(w, "mov r2, 3; {array}");
        let pointer = w.declare_hidden(0);
        emit!(w, "mov r2, 1; {array}");
        w.read(pointer, 1);
        emit!(w, "mul r1, 1; stxdw [r0], r1; mov r2, 5; {array}; stxdw {word}, r0; stw {word}, 0");
        w.read(pointer, 2);
        emit!(w, "ldxw r1, {word}; {} r1, r2; call gc_len", w.pick(&["or", "xor"]));
        w.observe(0);
    });
}

/// Indexes by a number that has a map's value as its owner, and that a branch may make a constant.
pub fn piece_of_map_value(w: &mut Writer) {
    let (bytes, done) = (w.need(Kind::Pointer(BYTES)), w.label());
    let Some(below) = w.reserve(8, FRAME).filter(|_| !w.maps.is_empty()) else { return };
    let (word, map) = (format!("[r10-{below}]"), w.random.usize(..w.maps.len()));
    maps::find_or_add(w, map, &done);
    w.number(1);
    emit!(w, "stxdw {word}, r0; and r1, 8; stxw {word}, r1; ldxw r0, {word}");
    if w.one_in(2) {
        emit!(w, "jne r0, {}, {done}", w.pick(&[0, 8]));
    }
    index_by_piece(w, bytes);
    emit!(w, "{done}:");
}

/// Room for 16 bytes, into `r0`.
fn buffer(w: &mut Writer) {
    match w.reserve(16, FRAME / 2) {
        Some(below) if w.one_in(2) => emit!(w, "mov r0, r10; add r0, -{below}"),
        _ => emit!(w, "mov r1, 1; mov r2, 16; call gc_calloc"),
    }
}

/// Passes a pointer through some buffers, in parts. The last may be read only as numbers.
pub fn relay_in_parts(w: &mut Writer) {
    let (bytes, (pointer, shape)) = (w.need(Kind::Pointer(BYTES)), any_pointer(w));
    w.scope(|w| {
        buffer(w);
        let last = w.declare_hidden(0);
        w.read(pointer, 1);
        emit!(w, "stxdw [r0], r1");
        for _ in 0..w.random.u32(1..4) {
            buffer(w);
            w.read(last, 2);
            w.write(last, 0);
            let (suffix, size) = w.pick(&SIZES);
            if w.one_in(3) {
                emit!(w, "mov r1, r0; mov r3, {}; call memcpy", w.pick(&[8, 9, 16]));
                continue;
            }
            let detour = w.pick(&["mov r3, r3", "add r3, r4", "xor r4, r3; mov r3, r4", "or r3, r4"]);
            for at in (0..8).step_by(size) {
                emit!(w, "ldx{suffix} r3, [r2+{at}]; ldx{suffix} r4, [r2+8]; {detour}; stx{suffix} [r0+{at}], r3");
            }
        }
        w.read(last, 1);
        if w.one_in(3) {
            // A byte less its own bits, plus a number.
            w.number(2);
            emit!(w, "ldxb r0, [r1+1]; mov r3, r0; mul r3, 1; sub r0, r3; add r0, r2; and r0, 56");
            return index_by_piece(w, bytes);
        }
        emit!(w, "ldxdw r1, [r1]");
        w.inspect_object(shape, 1);
    });
}

/// Takes from a new pointer its own copy, which `holder` leads to through another object, and reads there.
/// The difference has no owner, so a wild program faults. It keeps `r0`.
fn less_its_copy(w: &mut Writer, holder: Variable) {
    let kept = w.declare_hidden(0);
    buffer(w);
    let pointer = w.declare_hidden(0);
    buffer(w);
    w.read(pointer, 2);
    w.read(holder, 1);
    emit!(
        w,
        "stxdw [r0], r2; stxdw [r1], r0; ldxdw r1, [r1]; ldxdw r3, [r1]; mov r4, r2; sub r4, r3"
    );
    if w.wildness == 0 {
        emit!(w, "add r4, r2");
    }
    emit!(w, "ldxb r0, [r4]");
    w.observe(0);
    w.read(kept, 0);
}

/// Tests an extended half as a signed number of 64 bits, and then looks at the value that it came from.
pub fn signed_test_of_half(w: &mut Writer) {
    let (skip, test) = (w.label(), w.pick(&["jsgt", "jsge", "jslt", "jsle"]));
    let limit: i64 = w.pick(&[5, -1, 1 << 31, (1 << 32) - 1, (1 << 32) + 8]);
    w.number(2);
    emit!(w, "{}", w.pick(&["and r2, 0xffff", "mov32 r2, r2", "or32 r2, -0x80000000"]));
    emit!(w, "mov32 r3, r2; lddw r4, {limit}; {test} r3, r4, {skip}; rsh r2, {}", w.pick(&[3, 31]));
    w.observe(2);
    emit!(w, "{skip}:");
}

/// Stores a pointer at an unknown byte of one of many objects, and goes on with what is loaded from there.
pub fn scatter(w: &mut Writer) {
    let (pointer, shape) = any_pointer(w);
    w.scope(|w| {
        buffer(w);
        let holder = w.declare_hidden(0);
        for _ in 0..w.random.u32(2..7) {
            let skip = w.label();
            w.number(5);
            emit!(w, "jset r5, 3, {skip}");
            buffer(w);
            w.write(holder, 0);
            emit!(w, "{skip}:");
        }
        w.read(holder, 1);
        w.read(pointer, 2);
        unknown_zero(w, 3);
        emit!(w, "mul r3, 1; add r3, r1; stxdw [r3+8], r2; ldxdw r0, [r1+8]");
        if w.one_in(3) {
            less_its_copy(w, holder);
        }
    });
    w.assign(Kind::Pointer(shape), 0);
}

/// Walks over some bytes with a pointer and an index that step beside the counter which the loop tests.
pub fn lockstep_loop(w: &mut Writer) {
    let (bytes, again) = (w.need(Kind::Pointer(BYTES)), w.label());
    let (trips, stride) = (w.random.usize(1..9), w.pick(&[1, 2, 8]));
    let (step, width) = (w.pick(&[1, 2, 3, -1, -4]), w.pick(&["", "32"]));
    let start: i64 = w.pick(&[0, 40, -16, i32::MAX as i64 - 9, -(1 << 31) + 9]);
    let end = (start + step * w.about(trips).clamp(1, 20)) as i32;
    let stays_in_range = i64::from(end) == start + step * trips as i64;
    let test = match (step > 0, stays_in_range && w.one_in(2)) {
        (_, false) => "jne32".to_string(),
        (rises, true) => format!("{}{width}", if rises { "jslt" } else { "jsgt" }),
    };
    // It ends at the last byte, or falls to the first.
    let (first, direction) =
        w.pick(&[(MIN_MEMORY - 1 - (trips - 1) * stride, ""), ((trips - 1) * stride, "-")]);
    w.read(bytes, 1);
    emit!(
        w,
        "mov r2, r1; add r2, {first}; mov r3, {first}; mov{width} r4, {start}; {again}:; ldxb r0, [r2]"
    );
    w.observe(0);
    emit!(w, "mov r0, r1; add r0, r3; stxb [r0], r4; add r2, {direction}{stride}");
    emit!(
        w,
        "add{} r3, {direction}{stride}; add{width} r4, {step}; {test} r4, {end}, {again}",
        w.pick(&["", "32"])
    );
}

/// Adds two arrays byte by byte, in a loop that is long enough to be copied without its checks. A pointer in one
/// of them comes through whole, and may meet zeros that have an owner too.
pub fn sum_of_bytes(w: &mut Writer) {
    let (rival, (pointer, shape)) = (w.need(Kind::Pointer(BYTES)), any_pointer(w));
    let (len, again) = (8 * w.random.usize(5..20), w.label());
    let at = 8 * w.random.usize(..len / 8);
    w.scope(|w| {
        let [left, right, sums] = [(); 3].map(|()| {
            unknown_zero(w, 2);
            emit!(w, "add r2, {}; mov r1, 1; call gc_calloc", w.about(len));
            w.declare_hidden(0)
        });
        w.read(left, 1);
        w.read(right, 2);
        w.read(pointer, 0);
        emit!(w, "stxdw [r1+{at}], r0");
        w.read(rival, 0);
        let elsewhere = (at + 8) % len;
        for array in [1, 2] {
            emit!(w, "stxdw [r{array}+{elsewhere}], r0; stw [r{array}+{elsewhere}], 0; stw [r{array}+{}], 0", elsewhere + 4);
        }
        unknown_zero(w, 4);
        emit!(w, "add r4, {len}");
        let end = w.declare_hidden(4);
        emit!(w, "mov r4, 0; {again}:; mov r0, r1; add r0, r4; ldxb r0, [r0]; mov r3, r2; add r3, r4");
        emit!(w, "ldxb r3, [r3]; {} r0, r3", w.pick(&["add", "or", "xor32"]));
        w.read(sums, 3);
        emit!(w, "add r3, r4; stxb [r3], r0; add r4, 1; jlt r4, r{}, {again}", w.in_register(end, 5));
        w.read(sums, 1);
        emit!(w, "ldxdw r1, [r1+{at}]");
        w.inspect_object(shape, 1);
    });
}

/// Reaches a new object from the one before it by their distance, which is a piece whose owner wins. The pointer
/// that it is added to seems as if it might be lent.
pub fn relative_pointer(w: &mut Writer) {
    let (bytes, (pointer, shape)) = (w.need(Kind::Pointer(BYTES)), any_pointer(w));
    let (near, done) = (w.label(), w.label());
    w.scope(|w| {
        emit!(w, "mov r1, 1; mov r2, {}; call gc_calloc", w.pick(&[0, 8, 64]));
        let first = w.declare_hidden(0);
        emit!(w, "mov r1, 1; mov r2, 16; call gc_calloc");
        w.read(pointer, 2);
        w.read(first, 1);
        w.read(bytes, 4);
        unknown_zero(w, 3);
        emit!(w, "stxdw [r0+8], r2; jeq r3, 0, +1; mov r1, r4");
        emit!(w, "mov r3, r0; sub r3, r1; jlt r3, 0x10000, {near}; mov r1, r0; mov r3, 0; {near}:");
        emit!(w, "and r3, 0xffff; {}", w.pick(&["add r1, r3", "add r3, r1; mov r1, r3"]));
        if w.one_in(2) {
            emit!(w, "stxdw [r1], r2; ldxdw r1, [r1]");
        } else {
            emit!(w, "ldxdw r1, [r1+{}]", w.about(8));
        }
        emit!(w, "jeq r1, 0, {done}");
        w.inspect_object(shape, 1);
        emit!(w, "{done}:");
    });
}

/// Loads a pointer that is kept as a pair, and stores it back after a store that may have given its word another owner.
pub fn store_back(w: &mut Writer) {
    let (other, (pointer, shape)) = (w.need(Kind::Pointer(BYTES)), any_pointer(w));
    buffer(w);
    w.read(pointer, 1);
    w.read(other, 2);
    unknown_zero(w, 3);
    emit!(w, "add r1, 1; stxdw [r0], r1; add r3, r0");
    maybe(w, "stb [r0+8], 0");
    let (base, at) = (w.pick(&[0, 3]), w.pick(&[0, 1, 7, 8]));
    emit!(w, "ldxdw r1, [r0]; stxdw [r{base}+{at}], r2; add r1, -1; stxdw [r0], r1");
    maybe(w, "stb [r0+8], 0");
    emit!(w, "ldxdw r1, [r0]");
    w.inspect_object(shape, 1);
}
