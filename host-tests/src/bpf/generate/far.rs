//! Accesses that reach their object by way of huge constants.
//!
//! ```text
//! ldxdw r2, [hidden]      0x80000005 at run time, which the compiler cannot know
//! add r2, -0x80000000     it can know this, and fold it into a displacement or a bound
//! add r1, r2
//! ldxb r0, [r1]           byte 5
//! ```

use super::numbers::{LOADS, SIZES};
use super::{MIN_MEMORY, Writer, maps};
use crate::choices::{far, far_bias};

impl Writer {
    /// Loads `value` into `to` from the table of hidden words, using `r5`.
    pub fn hide(&mut self, to: u8, value: i64) {
        let key = if self.one_in(4) { far(&mut self.random) } else { 0 };
        let stored = value ^ key;
        let load = match self.random.u32(..3) {
            0 if u32::try_from(stored).is_ok() => "ldxw",
            1 if i32::try_from(stored).is_ok() => "ldxsw",
            _ => "ldxdw",
        };
        emit!(self, "lddw r{to}, hidden+{}; {load} r{to}, [r{to}]", 8 * self.hidden.len());
        self.hidden.push(stored);
        if key != 0 {
            emit!(self, "xor r{to}, {}", self.immediate_or_r5(key));
        }
    }

    /// An operand that is `value`.
    fn immediate_or_r5(&mut self, value: i64) -> String {
        if i32::try_from(value).is_ok() {
            return value.to_string();
        }
        emit!(self, "lddw r5, {value}");
        "r5".into()
    }

    /// Takes `amount` from `register`, in one step or two, using `r5`.
    fn take(&mut self, register: u8, amount: i64) {
        let first = if self.one_in(4) { amount / 2 } else { 0 };
        for part in [first, amount - first].into_iter().filter(|&part| part != 0) {
            let (op, operand) = self.pick(&[("sub", part), ("add", part.wrapping_neg())]);
            emit!(self, "{op} r{register}, {}", self.immediate_or_r5(operand));
        }
    }

    fn scale(&mut self, register: u8, scale: i64) {
        match scale {
            1 => {}
            _ if scale.count_ones() == 1 => emit!(self, "lsh r{register}, {}", scale.ilog2()),
            _ => emit!(self, "mul r{register}, {scale}"),
        }
    }

    /// Returns unless `register`, which holds `value`, is in a small window around that. The analysis
    /// then knows enough to drop a check, or nearly enough.
    fn confine(&mut self, register: u8, value: i64) {
        let [below, above] = [0; 2].map(|_| self.pick(&[0, 0, 1, 1, 2, 7]));
        let (lo, hi) = (value.wrapping_sub(below), value.wrapping_add(above));
        let is_signed = lo as u64 > hi as u64 || lo <= hi && self.one_in(2);
        let (sign, end) = (if is_signed { "s" } else { "" }, self.body.end.clone());
        emit!(self, "j{sign}lt r{register}, {}, {end}", self.immediate_or_r5(lo));
        emit!(self, "j{sign}gt r{register}, {}, {end}", self.immediate_or_r5(hi));
    }

    /// A small `value` into `to`, as a hidden huge one less a known one, using `r5`.
    pub fn far_number(&mut self, to: u8, value: i64) {
        let (bias, error) = (far(&mut self.random), self.far_error());
        self.hide(to, value.wrapping_add(bias).wrapping_add(error));
        self.take(to, bias);
    }

    /// Zero, or in a wild moment what a lost carry or a wrong extension would take away again.
    fn far_error(&mut self) -> i64 {
        let errors = [1 << 32, -1 << 32, 1 << 31, -1 << 31, i64::MIN, far(&mut self.random)];
        if self.is_wild() { self.pick(&errors) } else { 0 }
    }

    /// Moves the pointer in `base`, and gives the offset from it to what was at `offset`. It uses
    /// `spare` and `r5`.
    pub fn displace(&mut self, base: u8, spare: u8, offset: i64) -> i64 {
        let scale: i64 = self.pick(&[1, 1, 1, 2, 4, 8, 8, 16, 24]);
        let index = (offset - self.pick(&[0, 0, 0, offset, 32_000, -32_000])) / scale;
        let bias = far_bias(&mut self.random, scale, offset - index * scale);
        let mut value = index.wrapping_add(bias).wrapping_add(self.far_error());
        if scale % 2 == 0 && self.one_in(8) {
            // Scaling shifts this bit out.
            value ^= i64::MIN;
        }
        self.hide(spare, value);
        if self.one_in(2) {
            self.confine(spare, value);
        }
        // The bias comes off the index, the scaled index, the base, the sum, or two of those.
        let (mut parts, share) = ([0; 4], self.pick(&[0, 0, 0, bias / 2]));
        parts[self.random.usize(..4)] += share;
        parts[self.random.usize(..4)] += bias - share;
        if parts[0] == bias && self.one_in(3) {
            emit!(self, "sub32 r{spare}, {}; lsh r{spare}, 32; arsh r{spare}, 32", bias as i32);
        } else {
            self.take(spare, parts[0]);
        }
        self.scale(spare, scale);
        self.take(spare, parts[1].wrapping_mul(scale));
        self.take(base, parts[2].wrapping_mul(scale));
        match self.one_in(3) {
            true => emit!(self, "add r{spare}, r{base}; mov r{base}, r{spare}"),
            false => emit!(self, "add r{base}, r{spare}"),
        }
        self.take(base, parts[3].wrapping_mul(scale));
        offset - index * scale
    }
}

/// Plain bytes, by their offsets from a pointer. At least one end is that of their object.
struct Span {
    start: i64,
    end: i64,
    is_writable: bool,
}

/// A pointer into `r0`, to any kind of object, or a jump to `none`.
fn any_span(w: &mut Writer, none: &str) -> Span {
    let writable = |start, end| Span { start, end, is_writable: true };
    match (w.random.u32(..9), w.body.memory) {
        (0, _) => {
            emit!(w, "mov r0, r10");
            let size = w.body.frame.size() as i64;
            writable(-size, 32 - size)
        }
        (1 | 2, _) if let Some(below) = w.reserve(32, 400) => {
            emit!(w, "mov r0, r10");
            writable(-(below as i64), 32 - below as i64)
        }
        (3, _) => {
            emit!(w, "lddw r0, plain");
            writable(0, w.plain_size)
        }
        (4, _) => {
            emit!(w, "lddw r0, constants");
            Span { start: 0, end: MIN_MEMORY as i64, is_writable: w.is_wild() }
        }
        (5, Some((memory, len))) => {
            w.read(memory, 0);
            if w.one_in(2) {
                return writable(0, MIN_MEMORY as i64);
            }
            emit!(w, "add r0, r{}", w.in_register(len, 1));
            writable(-(MIN_MEMORY as i64), 0)
        }
        (5, None) => {
            emit!(w, "mov r1, {}; call host_lend", w.random.u32(..2));
            writable(0, MIN_MEMORY as i64)
        }
        (6, _) if !w.maps.is_empty() => {
            let number = w.random.usize(..w.maps.len());
            maps::find_or_add(w, number, none);
            let map = w.maps[number];
            Span { start: 0, end: map.value_size, is_writable: map.is_writable || w.is_wild() }
        }
        _ => {
            let size = w.pick(&[1, 8, 13, 32, 100]);
            if w.one_in(2) {
                w.far_number(2, size)
            } else {
                emit!(w, "mov r2, {size}")
            }
            emit!(w, "mov r1, 1; call gc_calloc");
            writable(0, size)
        }
    }
}

/// Reads or writes `width` bytes at `at`. It leaves `r1` to `r4` as they are.
fn access(w: &mut Writer, span: &Span, width: usize, at: &str) {
    if !span.is_writable || w.one_in(2) {
        let loads: Vec<_> = LOADS.into_iter().filter(|load| load.1 == width).collect();
        emit!(w, "{} r0, {at}", w.pick(&loads).0);
        return w.observe(0);
    }
    let suffix = SIZES[width.ilog2() as usize].0;
    w.number(0);
    match w.random.u32(..6) {
        0 => emit!(w, "st{suffix} {at}, {}", w.constant()),
        1 if width >= 4 => emit!(w, "lock add{} {at}, r0", if width == 4 { "32" } else { "" }),
        _ => emit!(w, "stx{suffix} {at}, r0"),
    }
}

/// Accesses the first or the last bytes of a few objects, or in a wild moment those next to them.
pub fn boundaries(w: &mut Writer) {
    (0..w.random.u32(1..4)).for_each(|_| boundary(w));
}

fn boundary(w: &mut Writer) {
    let done = w.label();
    w.scope(|w| {
        let span = any_span(w, &done);
        let (pointer, room) = (w.declare_hidden(0), span.end - span.start);
        let width = w.pick(&[1, 2, 4, 8]).min(1 << room.ilog2());
        let count = w.random.i64(1..=4).min(room / width);
        let last = span.end - count * width;
        let anywhere = w.random.i64(span.start..=last);
        let first = w.pick(&[span.start, last, last, anywhere]);
        let miss = if w.is_wild() { w.pick(&[-1, 1, -width, width]) } else { 0 };
        w.read(pointer, 1);
        if w.one_in(4) {
            far_loop(w, &span, first + miss, width, count);
        } else {
            let offset = w.displace(1, 2, first + miss);
            let mut elements: Vec<_> = (0..count).collect();
            w.random.shuffle(&mut elements);
            for element in elements {
                access(w, &span, width as usize, &format!("[r1{:+}]", offset + element * width));
            }
        }
        // A store that went astray is missed by a load that takes no detour.
        w.read(pointer, 1);
        for element in 0..count {
            let suffix = SIZES[width.ilog2() as usize].0;
            emit!(w, "ldx{suffix} r0, [r1{:+}]", first + element * width);
            w.observe(0);
        }
    });
    emit!(w, "{done}:");
}

/// Visits `count` elements from `[r1 + offset]` on, with a counter that starts at a huge number.
fn far_loop(w: &mut Writer, span: &Span, offset: i64, width: i64, count: i64) {
    let (bias, top) = (far_bias(&mut w.random, width, offset), w.label());
    for (register, value) in [(2, bias), (3, bias.wrapping_add(count))] {
        if w.one_in(2) { w.hide(register, value) } else { emit!(w, "lddw r{register}, {value}") }
    }
    emit!(w, "{top}:; mov r4, r2");
    let early = w.pick(&[0, bias]);
    w.take(4, early);
    w.scale(4, width);
    emit!(w, "add r4, r1");
    w.take(4, (bias - early).wrapping_mul(width));
    access(w, span, width as usize, &format!("[r4{offset:+}]"));
    emit!(w, "add r2, 1; {}{} r2, r3, {top}", w.pick(&["jne", "jlt", "jslt"]), w.width());
}

/// Computes with a huge number that the compiler knows nothing of, or only roughly.
pub fn hidden_number(w: &mut Writer) {
    let value = far(&mut w.random);
    w.hide(0, value);
    if w.one_in(2) {
        w.confine(0, value);
    }
    (0..w.random.u32(..3)).for_each(|_| w.step(0, 1));
    w.observe(0);
    w.assign(super::Kind::Number, 0);
}
