//! Branches, loops and calls.

use super::numbers::{LOADS, SIZES};
use super::statements::{receive, value_for_field};
use super::{DEPTH, Home, IN_REGISTERS, Kind, Signature, Variable, Writer};

const MAX_NESTING: u32 = 3;

pub fn nested_block(w: &mut Writer) {
    if w.body.nesting < MAX_NESTING {
        w.scope(|w| w.block(3));
    }
}

pub fn diamond(w: &mut Writer) {
    let (otherwise, done) = (w.label(), w.label());
    w.branch(&otherwise);
    nested_block(w);
    emit!(w, "{} {done}; {otherwise}:", w.pick(&["ja", "ja32"]));
    if w.one_in(2) {
        nested_block(w);
    }
    emit!(w, "{done}:");
}

/// A chain of comparisons with constants, whose cases may fall through.
pub fn switch(w: &mut Writer) {
    let cases: Vec<_> = (0..w.random.u32(2..8)).map(|_| w.label()).collect();
    let (done, width, first) = (w.label(), w.width(), w.random.i32(-2..3));
    w.number(0);
    emit!(w, "smod r0, 9");
    for (value, case) in (first..).zip(&cases) {
        emit!(w, "jeq{width} r0, {}, {case}", value + i32::from(w.one_in(6)));
    }
    for case in cases {
        if !w.one_in(4) {
            emit!(w, "ja {done}");
        }
        emit!(w, "{case}:; mov r0, {}", w.constant());
        w.observe(0);
        if w.one_in(4) {
            nested_block(w);
        }
    }
    emit!(w, "{done}:");
}

/// Runs `body` for each index below the number in `r1`, in one of the ways that clang counts. The
/// bound is `known` if it is a constant. `body` may jump to the label that it gets.
fn count_to(w: &mut Writer, known: Option<i64>, body: impl FnOnce(&mut Writer, Variable, &str)) {
    let (top, next, done) = (w.label(), w.label(), w.label());
    let (width, step, style) = (w.width(), w.pick(&[1, 1, 1, 2, 3]), w.random.u32(..5));
    w.scope(|w| {
        let bound = known.ok_or_else(|| w.declare(Kind::Number, 1, true));
        let bound = |w: &mut Writer| match bound {
            Ok(constant) => constant.to_string(),
            Err(variable) => format!("r{}", w.in_register(variable, 1)),
        };
        let is_down = style == 0;
        emit!(
            w,
            "jsle r1, 0, {done}; {}",
            if is_down { "mov r0, r1; sub r0, 1" } else { "mov r0, 0" }
        );
        let counter = w.declare(Kind::Number, 0, true);
        emit!(w, "{top}:");
        if style == 1 {
            emit!(w, "jge{width} r{}, {}, {done}", w.in_register(counter, 0), bound(w));
        }
        w.scope(|w| body(w, counter, &next));
        if w.one_in(8) {
            w.branch(&done);
        }
        emit!(w, "{next}:");
        let i = w.in_register(counter, 0);
        emit!(
            w,
            "add{width} r{i}, {}",
            if is_down {
                -step
            } else if style == 2 {
                1
            } else {
                step
            }
        );
        w.write(counter, i);
        let less = if w.is_wild() { "jle" } else { w.pick(&["jlt", "jslt"]) };
        match style {
            0 => emit!(w, "jsge{width} r{i}, {}, {top}", w.about(0)),
            1 => emit!(w, "ja {top}"),
            2 => emit!(w, "jne{width} r{i}, {}, {top}", bound(w)),
            3 => emit!(w, "mov r2, r{i}; lsh r2, 32; arsh r2, 32; {less} r2, {}, {top}", bound(w)),
            _ => emit!(w, "{less}{width} r{i}, {}, {top}", bound(w)),
        }
    });
    emit!(w, "{done}:");
}

pub fn counted_loop(w: &mut Writer) {
    let known = w.one_in(2).then(|| w.random.i64(1..6));
    match known {
        Some(count) => emit!(w, "mov r1, {count}"),
        None => {
            w.number(1);
            emit!(w, "smod r1, 6");
        }
    }
    count_to(w, known, |w, _, _| nested_block(w));
}

/// Loads or stores the field of `kind` at `at`.
fn access_element(w: &mut Writer, kind: Kind, at: &str, next: &str) {
    if w.one_in(2) {
        value_for_field(w, kind, 0);
        emit!(w, "stxdw {at}, r0");
    } else {
        emit!(w, "ldxdw r0, {at}");
        receive(w, kind, next);
    }
    if w.one_in(3) {
        nested_block(w);
    }
}

/// Visits the elements of an array, by an index or by a pointer that moves.
pub fn array_loop(w: &mut Writer) {
    let shape = w.any_shape();
    let (stride, elements) = (w.shapes[shape].stride(), w.shapes[shape].elements);
    let number = w.random.usize(..stride / 8);
    let (kind, at) = (w.shapes[shape].fields[number], format!("[r1+{}]", 8 * number));
    let array = w.need(Kind::Pointer(shape));
    w.need(kind);
    w.scope(|w| {
        w.read(array, 1);
        let array = w.declare(array.kind, 1, true);
        if w.one_in(3) {
            return pointer_loop(w, array, stride, elements, |w, next| {
                access_element(w, kind, &at, next)
            });
        }
        if w.one_in(3) {
            return side_loop(w, array, stride, elements, |w, next| {
                access_element(w, kind, &at, next)
            });
        }
        let has_length =
            shape != super::BYTES && w.shapes[shape].homes == [Home::Heap] || w.is_wild();
        let known = (!has_length).then(|| w.about(elements));
        match known {
            Some(count) => emit!(w, "mov r1, {count}"),
            None => emit!(w, "call gc_len; mov r1, r0; jle r1, 9, +1; mov r1, 9"),
        }
        count_to(w, known, |w, counter, next| {
            w.read(counter, 2);
            w.read(array, 1);
            emit!(w, "mul r2, {stride}; add r1, r2");
            access_element(w, kind, &at, next);
        });
    });
}

/// `body` finds the element's address in `r1`.
fn pointer_loop(
    w: &mut Writer,
    array: Variable,
    stride: usize,
    elements: usize,
    body: impl FnOnce(&mut Writer, &str),
) {
    let (top, next) = (w.label(), w.label());
    let cursor = w.declare_hidden(1);
    emit!(w, "{top}:");
    w.read(cursor, 1);
    w.scope(|w| body(w, &next));
    emit!(w, "{next}:");
    let register = w.in_register(cursor, 1);
    emit!(w, "add r{register}, {stride}");
    w.write(cursor, register);
    w.read(array, 2);
    emit!(
        w,
        "add r2, {}; {} r{register}, r2, {top}",
        w.about(stride * elements),
        w.pick(&["jlt", "jne"])
    );
}

/// Steps an index that no branch tests, beside a counter. `body` finds the element's address in `r1`.
fn side_loop(
    w: &mut Writer,
    array: Variable,
    stride: usize,
    elements: usize,
    body: impl FnOnce(&mut Writer, &str),
) {
    let (scale, is_down) = (w.pick(&[1, 8, stride]), w.one_in(3));
    let step = (stride / scale) as i64 * if is_down { -1 } else { 1 };
    emit!(w, "mov r0, {}", if is_down { step * (1 - elements as i64) } else { 0 });
    let (index, count) = (w.declare_hidden(0), w.about(elements));
    emit!(w, "mov r1, {count}");
    count_to(w, Some(count), |w, _, _| {
        let next = w.label();
        w.read(index, 2);
        w.read(array, 1);
        match scale {
            1 => emit!(w, "add r1, r2"),
            8 => emit!(w, "lsh r2, 3; add r1, r2"),
            _ => emit!(w, "mul r2, {scale}; add r2, r1; mov r1, r2"),
        }
        w.scope(|w| body(w, &next));
        emit!(w, "{next}:");
        let register = w.in_register(index, 2);
        emit!(w, "add r{register}, {step}");
        w.write(index, register);
    });
}

/// Runs over the entry's memory, or over a new buffer that is long enough for unrolling.
pub fn memory_loop(w: &mut Writer) {
    match w.body.memory.filter(|_| w.one_in(2)) {
        _ if w.body.nesting >= 2 => {}
        Some((memory, len)) => sweep(w, memory, len),
        _ => w.scope(|w| {
            if w.one_in(3) {
                emit!(w, "mov r2, {}", w.random.u8(..))
            } else {
                w.number(2)
            }
            emit!(w, "and r2, 255; add r2, {}", super::MIN_MEMORY);
            let len = w.declare(Kind::Number, 2, true);
            emit!(w, "mov r1, 1; call gc_calloc");
            let buffer = w.declare(Kind::Pointer(super::BYTES), 0, true);
            sweep(w, buffer, len);
            sweep(w, buffer, len);
        }),
    }
}

/// Its accesses end at the last byte.
fn sweep(w: &mut Writer, memory: Variable, len: Variable) {
    let ((load, load_size), (suffix, store_size)) = (w.pick(&LOADS), w.pick(&SIZES));
    let (ahead, shift) = (w.random.usize(..3), w.random.u32(..4));
    w.read(len, 1);
    let reach = load_size.max(ahead + store_size);
    emit!(w, "sub r1, {}; arsh r1, {shift}", w.about(reach - 1));
    count_to(w, None, |w, counter, next| {
        if w.one_in(4) {
            w.branch(next);
        }
        w.read(counter, 2);
        w.read(memory, 1);
        emit!(w, "lsh r2, {shift}; add r1, r2; {load} r0, [r1]");
        w.observe(0);
        if w.one_in(2) {
            emit!(w, "add r0, r2");
            w.step(0, 3);
            emit!(w, "stx{suffix} [r1+{ahead}], r0");
        }
    });
}

/// Pushes new nodes on a list, or walks one.
pub fn list_loop(w: &mut Writer) {
    let shape = w.any_shape();
    let kind = Kind::Pointer(shape);
    let Some(link) = w.shapes[shape].fields.iter().position(|&field| field == kind) else { return };
    w.need(kind);
    let Some(head) = w.find(|variable| variable.kind == kind && !variable.is_fixed) else { return };
    let is_push = w.one_in(2);
    emit!(w, "mov r1, 5");
    count_to(w, Some(5), |w, _, next| {
        if is_push {
            w.fresh(kind);
            emit!(w, "stxdw [r0+{}], r{}", 8 * link, w.in_register(head, 1));
        } else {
            emit!(w, "ldxdw r0, [r{}+{}]; jeq r0, 0, {next}", w.in_register(head, 1), 8 * link);
        }
        w.write(head, 0);
        nested_block(w);
    });
}

/// A loop with two ways in.
pub fn irreducible_loop(w: &mut Writer) {
    let (top, middle) = (w.label(), w.label());
    w.scope(|w| {
        emit!(w, "mov r0, 3");
        let counter = w.declare(Kind::Number, 0, true);
        w.branch(&middle);
        emit!(w, "{top}:");
        nested_block(w);
        emit!(w, "{middle}:");
        nested_block(w);
        let register = w.in_register(counter, 0);
        emit!(w, "sub r{register}, 1");
        w.write(counter, register);
        emit!(w, "jsgt r{register}, 0, {top}");
    });
}

pub fn early_return(w: &mut Writer) {
    let stay = w.label();
    w.branch(&stay);
    w.branch(&w.body.end.clone());
    emit!(w, "{stay}:");
}

/// Calls any function, itself included, while there is depth left.
pub fn call(w: &mut Writer) {
    if w.signatures.is_empty() {
        return;
    }
    let signature = w.random.usize(..w.signatures.len());
    let Signature { parameters, result, upper_half } = w.signatures[signature].clone();
    let arguments: Vec<_> = parameters.iter().map(|&kind| w.need(kind)).collect();
    let pointer = w.one_in(3).then(|| w.need(Kind::Function(signature)));
    if w.one_in(2) {
        w.need(result);
    }
    let done = w.label();
    w.read(w.body.variables[DEPTH], 1);
    emit!(w, "jsle r1, 0, {done}; sub r1, 1");
    let (in_registers, on_stack) = arguments.split_at(arguments.len().min(IN_REGISTERS));
    for (word, &argument) in (1..).zip(on_stack) {
        if !w.is_wild() {
            emit!(w, "stxdw [r11-{}], r{}", 8 * word, w.in_register(argument, 0));
        }
    }
    (2..).zip(in_registers).for_each(|(register, &argument)| w.read(argument, register));
    match pointer {
        Some(pointer) => emit!(w, "callx r{}", w.in_register(pointer, 0)),
        None => emit!(w, "call f{}", w.any_function(signature)),
    }
    if let Some(kind) = upper_half.filter(|_| !w.one_in(4)) {
        if kind == Kind::Number {
            w.observe(2);
        }
        w.scope(|w| w.assign(kind, 2));
    }
    // Registers that a call clears are read now and then.
    if result == Kind::Number {
        let first = if upper_half.is_some() { 3 } else { 1 };
        emit!(w, "add r0, r{}", w.random.u32(first..6));
        w.observe(0);
    }
    w.scope(|w| w.assign(result, 0));
    emit!(w, "{done}:");
}
