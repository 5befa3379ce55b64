//! Programs that work for a long time, in the shapes that could hide work from the polls, and keep
//! count of it in the host's memory.
//!
//! A program is a nest of loops, calls and recursions around one kind of [`Step`]: arithmetic,
//! allocations, or operations on a map.
//!
//! The helper `host_meter` lends the words of a [`Meter`], and `host_buffer` lends [`BUFFER`] bytes.
//! Throughout, `r6` points at the meter and `r8` at the buffer, and `r7` is what the work computes.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;

use fastrand::Rng;

/// The size of the buffer that the memory functions work on.
pub const BUFFER: usize = 64 << 20;
/// About how much work one trip of the outermost loop is.
pub const ROUND: u64 = 1 << 24;
/// The most instructions in a program, roughly.
const ROOM: u64 = 3000;
/// The most arithmetic that goes uncounted for a moment.
const CHUNK: u64 = 32;

/// Gives the map's one key a value from the buffer.
const UPDATE: &str = "lddw r1, map; lddw r2, key; mov r3, r8; mov r4, 0; call 2";

/// What a program and its host share. A unit of work is an instruction that no optimiser can remove,
/// or a word that a memory function, an allocation or a map handles.
#[repr(C)]
#[derive(Debug, Default)]
pub struct Meter {
    /// The work that has been done, apart from that of long memory functions.
    pub done: AtomicU64,
    /// The work of the long memory functions that have started. The buffer shows how far they got.
    pub started: AtomicU64,
    /// The program returns at the end of a round in which the host has set this.
    pub is_over: AtomicU64,
}

/// What the innermost code of a program does again and again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Multiplies and adds.
    Arithmetic,
    /// Allocates so many bytes.
    Allocate(u64),
    /// Looks up a key of so many bytes.
    LookUp(u64),
    /// Updates a value of so many bytes.
    Update(u64),
}

impl Step {
    /// The instructions of one that is not arithmetic, with its counting.
    const INSTRUCTIONS: u64 = 8;

    /// That of program number `seed`.
    pub fn of(seed: u64) -> Step {
        let size = |sizes: &[u64]| sizes[(seed / 6) as usize % sizes.len()];
        match seed % 6 {
            1 => Step::Allocate(size(&[4096, 16, 1 << 20, 512, 64 << 10])),
            3 => Step::Update(size(&[4096, 8, 256 << 10, 512, 16 << 10])),
            5 => Step::LookUp(size(&[512, 8])),
            _ => Step::Arithmetic,
        }
    }

    /// The work that fits in so many instructions with no loop.
    fn work_in(self, instructions: u64) -> u64 {
        match self {
            Step::Arithmetic => instructions,
            Step::Allocate(bytes) | Step::LookUp(bytes) | Step::Update(bytes) => {
                instructions / Step::INSTRUCTIONS * (Step::INSTRUCTIONS + bytes / 8)
            }
        }
    }
}

struct Writer {
    random: Rng,
    step: Step,
    lines: Vec<String>,
    /// The functions that are finished.
    functions: Vec<String>,
    labels: u32,
}

/// What a piece of code is to cost, and where it stands.
#[derive(Clone, Copy)]
struct Share {
    work: u64,
    /// The instructions that it may have.
    room: u64,
    /// How many shapes it is inside. Each has a word of the frame.
    depth: u64,
}

impl Share {
    /// For code that runs `times` times.
    fn repeated(self, times: u64) -> Share {
        Share { work: self.work / times, depth: self.depth + 1, ..self }
    }

    /// For each of `count` pieces.
    fn split(self, count: u64) -> Share {
        Share { room: self.room / count, ..self.repeated(count) }
    }

    fn word(self) -> String {
        format!("[r10-{}]", 8 + 8 * self.depth)
    }
}

/// The assembly of program number `seed`.
pub fn program(seed: u64) -> String {
    let random = Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let step = Step::of(seed);
    let mut w = Writer { random, step, lines: Vec::new(), functions: Vec::new(), labels: 0 };
    w.data();
    emit!(w, ".text; entry:; call host_meter; mov r6, r0; call host_buffer; mov r8, r0");
    if let Step::LookUp(_) = step {
        emit!(w, "{UPDATE}");
    }
    emit!(w, "ldxb r7, [r8]; round:");
    w.any(Share { work: ROUND, room: ROOM, depth: 0 });
    emit!(w, "mov r0, 0; lock fetch add [r6+{}], r0", offset_of!(Meter, is_over));
    emit!(w, "jeq r0, 0, round; mov r0, r7; exit");
    [w.lines, w.functions].concat().join("\n") + "\n"
}

impl Writer {
    fn label(&mut self) -> String {
        self.labels += 1;
        format!("L{}", self.labels)
    }

    fn pick(&mut self, choices: &[u64]) -> u64 {
        choices[self.random.usize(..choices.len())]
    }

    /// A map if the step needs one, its key, and a global that keeps the newest object.
    fn data(&mut self) {
        let kinds = ["hash", "lru_hash", "percpu_hash", "array", "percpu_array"];
        match self.step {
            Step::LookUp(bytes) => {
                emit!(self, ".map map, {}, {bytes}, 8, 4", kinds[self.random.usize(..3)]);
            }
            Step::Update(bytes) => {
                emit!(self, ".map map, {}, 4, {bytes}, 4", kinds[self.random.usize(..5)]);
            }
            Step::Arithmetic | Step::Allocate(_) => {}
        }
        emit!(self, ".section .bss.key; key:; .zero 512; .section .bss.kept; kept:; .zero 8");
    }

    /// The most work of straight code in the room that `share` has.
    fn longest(&self, share: Share) -> u64 {
        self.step.work_in(share.room.max(CHUNK))
    }

    fn any(&mut self, share: Share) {
        if share.work <= self.longest(share) {
            return self.straight(share.work);
        }
        match self.random.u32(..if share.depth < 4 { 10 } else { 1 }) {
            0..3 => self.counted_loop(share),
            3 | 4 => {
                let count = self.pick(&[2, 8, 50]).min(share.room / CHUNK).max(1);
                let seed = self.random.u64(..);
                for _ in 0..count {
                    self.random.seed(seed);
                    self.any(share.split(count));
                }
            }
            5 => self.calls(share),
            6 | 7 => self.recursion(share),
            8 => self.diamond(share),
            _ => self.memory(share),
        }
    }

    fn count(&mut self, word: usize, work: u64) {
        emit!(self, "mov r0, {work}; lock add [r6+{word}], r0");
    }

    /// Does about `work` with no branch, by arithmetic if that is less than one step.
    fn straight(&mut self, work: u64) {
        let each = self.step.work_in(Step::INSTRUCTIONS);
        let code = match self.step {
            Step::Allocate(bytes) if work >= each => {
                let name = ["gc_calloc", "gc_try_calloc"][self.random.usize(..2)];
                format!(
                    "mov r1, 8; mov r2, {}; call {name}; lddw r1, kept; stxdw [r1], r0",
                    bytes / 8
                )
            }
            Step::LookUp(_) if work >= each => {
                "lddw r1, map; lddw r2, key; call 1; ldxb r0, [r0]; add r7, r0".into()
            }
            Step::Update(_) if work >= each => UPDATE.into(),
            _ => return self.arithmetic(work),
        };
        for _ in 0..work / each {
            emit!(self, "{code}");
            self.count(offset_of!(Meter, done), each);
        }
    }

    fn arithmetic(&mut self, work: u64) {
        for done in (0..work.max(1)).step_by(CHUNK as usize) {
            let pairs = (work - done).min(CHUNK) / 2;
            (0..pairs).for_each(|_| emit!(self, "mul r7, r7; add r7, 12345"));
            self.count(offset_of!(Meter, done), 2 * pairs + 1);
        }
    }

    /// Its count is a constant, or has a known bound, or is unknown. It may have two ways in.
    fn counted_loop(&mut self, share: Share) {
        let longest_body = share.work.div_ceil(self.longest(share));
        let most = share.work / self.step.work_in(Step::INSTRUCTIONS);
        let trips = self.pick(&[3, 255, 4095, 65_535, longest_body, longest_body]).min(most);
        let (top, middle, counter) = (self.label(), self.label(), share.word());
        let (width, style) = (["", "32"][self.random.usize(..2)], self.random.u32(..6));
        if style == 0 {
            // The flag is zero, which the compiler cannot know.
            emit!(self, "ldxb r0, [r6+{}]; lsh r0, 20", offset_of!(Meter, is_over) + 1);
            emit!(self, "add r0, {trips}; stxdw {counter}, r0");
        } else {
            emit!(self, "stdw {counter}, {}", if style < 3 { trips } else { 0 });
        }
        if self.random.u32(..8) == 0 {
            emit!(self, "jset r7, 16, {middle}");
        }
        emit!(self, "{top}:");
        self.any(share.repeated(trips));
        emit!(self, "{middle}:; ldxdw r0, {counter}");
        let (step, test, limit) = match style {
            0..3 => (-1, "jne", 0),
            3 => (1, "jne", trips),
            _ => (1, "jlt", trips),
        };
        emit!(self, "add{width} r0, {step}; stxdw {counter}, r0; {test}{width} r0, {limit}, {top}");
    }

    fn diamond(&mut self, share: Share) {
        let (light, done) = (self.label(), self.label());
        emit!(self, "jeq r7, 77, {light}");
        self.any(share.repeated(1));
        emit!(self, "ja {done}; {light}:");
        self.arithmetic(4);
        emit!(self, "{done}:");
    }

    /// Writes a function that gets a number in `r9`, and gives its name.
    fn function(&mut self, body: impl FnOnce(&mut Writer, &str)) -> String {
        let (name, caller) = (self.label(), std::mem::take(&mut self.lines));
        emit!(self, "{name}:; mov r6, r1; mov r7, r2; mov r8, r3; mov r9, r4");
        body(self, &name);
        emit!(self, "mov r0, r7; exit");
        self.functions.extend(std::mem::replace(&mut self.lines, caller));
        name
    }

    /// Passes the number in `r4`.
    fn call(&mut self, name: &str) {
        emit!(self, "mov r1, r6; mov r2, r7; mov r3, r8");
        match self.random.u32(..4) {
            0 => emit!(self, "lddw r0, {name}; callx r0; mov r7, r0"),
            _ => emit!(self, "call {name}; mov r7, r0"),
        }
    }

    fn calls(&mut self, share: Share) {
        let count = self.pick(&[1, 4, 30]);
        let name = self.function(|w, _| w.any(share.repeated(count)));
        (0..count).for_each(|_| self.call(&name));
    }

    /// A chain or a tree of calls, each of which works on its way down or after its callees return.
    fn recursion(&mut self, share: Share) {
        let (levels, branches) = (self.pick(&[8, 60, 250, 250]), self.pick(&[1, 1, 2]));
        let levels = if branches == 1 { levels } else { levels.ilog2().into() };
        let each = share.repeated(if branches == 1 { levels } else { 1 << levels });
        let works_first = self.random.u32(..4) == 0;
        let name = self.function(|w, name| {
            let bottom = w.label();
            if works_first {
                w.any(each);
            }
            emit!(w, "jle r9, 1, {bottom}");
            for _ in 0..branches {
                emit!(w, "mov r4, r9; sub r4, 1");
                w.call(name);
            }
            emit!(w, "{bottom}:");
            if !works_first {
                w.any(each);
            }
        });
        emit!(self, "mov r4, {levels}");
        self.call(&name);
    }

    /// Fills the buffer's upper half with bytes that it has not had lately, and copies it to the lower.
    fn memory(&mut self, share: Share) {
        let len = (4 * share.work).min(BUFFER as u64 / 2);
        let word = if len > 1 << 16 { offset_of!(Meter, started) } else { offset_of!(Meter, done) };
        let upper = |to| format!("mov r{to}, r8; add r{to}, {}", BUFFER / 2);
        self.count(word, len / 8);
        emit!(self, "{}; ldxb r2, [r1]; add r2, 1; mov r3, {len}; call memset", upper(1));
        self.count(word, len / 8);
        let name = ["memcpy", "memmove"][self.random.usize(..2)];
        emit!(self, "mov r1, r8; {}; mov r3, {len}; call {name}", upper(2));
    }
}
