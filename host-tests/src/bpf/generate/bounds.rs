//! The bounds that the analysis finds for fields, and for values that are a constant away from one that is tested.

use super::Writer;
use super::numbers::{LOADS, SIZES};
use super::pieces::unknown_zero;

/// Stores a pointer under an index with no known bound, for which the analysis looks for such bounds at all.
fn unbounded_index(w: &mut Writer) {
    emit!(w, "mov r1, 16; mov r2, 1; call gc_calloc; stw [r0+8], 1");
    unknown_zero(w, 1);
    emit!(w, "lsh r1, 3; add r1, r0; stxdw [r1], r0");
}

/// Observes `r0` where it equals `r4`. A range that wrongly lacks that value makes it a 0 there.
fn observe_if_equal(w: &mut Writer) {
    let skip = w.label();
    emit!(w, "jne r0, r4, {skip}");
    w.observe(0);
    emit!(w, "{skip}:");
}

/// Counts in the fields of two structs, while other stores of all kinds overlap them.
pub fn small_fields(w: &mut Writer) {
    const STRUCT: usize = 16;
    unbounded_index(w);
    emit!(w, "mov r1, {STRUCT}; mov r2, 2; call gc_calloc");
    w.scope(|w| {
        let (structs, again) = (w.declare_hidden(0), w.label());
        emit!(w, "mov r0, 0");
        let trip = w.declare_hidden(0);
        emit!(w, "{again}:");
        let (field, is_indexed) = (w.pick(&[0, 4, 8]), w.one_in(3));
        let locate = |w: &mut Writer| {
            w.read(structs, 1);
            if is_indexed && !w.one_in(3) {
                w.read(trip, 2);
                emit!(w, "and r2, 1; mul r2, {STRUCT}; add r1, r2");
            }
        };
        let (name, size) = w.pick(&SIZES);
        for _ in 0..w.random.u32(1..4) {
            locate(w);
            let near = (field + w.pick(&[0, 0, 0, -4, -1, 1, 2, 4])).clamp(0, 8);
            match w.random.u32(..8) {
                0..3 => {
                    let (skip, test) = (w.label(), w.pick(&["jeq", "jge", "jsgt32"]));
                    emit!(
                        w,
                        "ldx{name} r0, [r1+{field}]; {test} r0, {}, {skip}",
                        w.random.u32(1..4)
                    );
                    emit!(w, "add{} r0, {}", w.width(), w.pick(&[1, 1, 2, -1]));
                    emit!(w, "stx{name} [r1+{field}], r0; {skip}:");
                }
                3..6 => {
                    let value = w.pick(&[0i64, 1, 2, 0x80, 0xff, 0x100, 0x201, 2 << 32 | 1, -1]);
                    emit!(w, "lddw r0, {value}; stx{} [r1+{near}], r0", w.pick(&SIZES).0);
                }
                6 => emit!(w, "mov r0, 1; lock add [r1+8], r0"),
                _ => {
                    let call = w.pick(&["mov r2, 1; call memset", "add r2, 4; call memmove"]);
                    emit!(w, "mov r2, r1; add r1, {near}; mov r3, {}; {call}", w.pick(&[1, 2, 8]));
                }
            }
        }
        locate(w);
        let loads: Vec<_> = LOADS.into_iter().filter(|it| it.1 == size || w.one_in(4)).collect();
        emit!(w, "{} r0, [r1+{field}]", w.pick(&loads).0);
        for value in [1i64, 2, 3, 4, -1, -0x80, 0x100, 0x101, 1 << 32] {
            emit!(w, "lddw r4, {value}");
            observe_if_equal(w);
        }
        w.read(trip, 0);
        emit!(w, "add r0, 1");
        w.write(trip, 0);
        emit!(w, "jlt r0, 5, {again}");
    });
}

/// Some instructions that leave the low half of `{r}` a constant away from what it was.
fn nudge(w: &mut Writer) -> String {
    let step = |w: &mut Writer| match w.random.u32(..6) {
        0..3 => format!("add{} {{r}}, {}", w.width(), w.random.i32(-4..5)),
        3 => "mov32 {r}, {r}".into(),
        _ => format!("lsh {{r}}, 32; {} {{r}}, 32", w.pick(&["rsh", "arsh"])),
    };
    (0..w.random.u32(1..3)).map(|_| step(w)).collect::<Vec<_>>().join("; ")
}

/// Makes two values from a counter that crosses an edge of 32 bits, tests one, and then looks at the other.
pub fn relatives(w: &mut Writer) {
    const TRIPS: i64 = 8;
    unbounded_index(w);
    let (again, next) = (w.label(), w.label());
    let start = w.pick(&[0, 4, -4, (1 << 31) - 4, (1 << 32) - 4, 1 << 32]);
    let (tested, other) = (nudge(w), nudge(w));
    let on = |steps: &str, register: &str| steps.replace("{r}", register);
    emit!(w, "mov r3, 0; {again}:; lddw r0, {start}; add r0, r3; mov r1, r0");
    emit!(w, "{}; {}", on(&tested, "r1"), on(&other, "r0"));
    emit!(w, "lddw r2, {}; {}", start + w.random.i64(0..TRIPS), on(&tested, "r2"));
    let test = w.pick(&["jeq", "jne", "jgt", "jlt", "jsge", "jsle"]);
    emit!(w, "{test}{} r1, r2, {next}", w.width());
    for trip in 0..TRIPS {
        emit!(w, "lddw r4, {}; {}", start + trip, on(&other, "r4"));
        observe_if_equal(w);
    }
    emit!(w, "{next}:; add r3, 1; jlt r3, {TRIPS}, {again}");
}
