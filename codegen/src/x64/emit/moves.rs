//! The parallel-move resolver.
//!
//! Needs moves with distinct destinations, among slots that are the same or disjoint. Guarantees that
//! every source is read before it is overwritten, in linear time, and that nothing else changes but
//! the flags and the registers said to be free. No register is reserved: without a free one, a slot
//! of the frame stands in.
//!
//! A move is made once nothing waits to read its destination. A few sweeps that compare sets of
//! locations settle most groups, and the exact dependences settle the rest. What is then left are plain
//! cycles, each broken by exchanges or through one temporary.
//!
//! ```text
//! rax <- rcx, rcx <- rdx                mov rax, rcx; mov rcx, rdx
//! rsi <- rdi, rdi <- rsi          =>    xchg rsi, rdi
//! ```

use stillpoint_mem::{Fallible, Map, Memory, Packed, Vec};

use super::FunctionEmitter;
use crate::x64::{Cond, Loc, Reg, RegClass, RegSet, Rm, Rvalue, Size, Vector};

#[derive(Clone, Copy)]
struct PendingMove {
    to: Loc,
    from: Rvalue,
    bytes: u32,
    writes: Locs,
    reads: Locs,
    /// How many moves have yet to read `to`, or [`DONE`].
    readers: u32,
    /// The move that overwrites `from`.
    overwriter: Packed<u32>,
}

/// A set of locations: the registers in the low half, and in the high one the slots, several to a bit.
type Locs = u64;

#[inline]
fn bit_of(loc: Loc) -> Locs {
    match loc {
        Loc::Reg(reg) => 1 << reg.index(),
        Loc::Frame(offset) => 1 << Reg::COUNT << (offset as u32 / 8 % 32),
        Loc::Outgoing(_) => 0,
    }
}

const DONE: u32 = u32::MAX;
const SWEEPS: usize = 4;
/// Among up to this many moves, a search finds the writer of a location sooner than a hash map does.
const SEARCHED_MOVES: usize = 12;

/// The moves that are being collected.
pub(super) struct Moves<'a> {
    pending: Vec<'a, PendingMove>,
    read: Locs,
    /// What they write, or leave as it is.
    written: Locs,
    /// The slots for a cycle's temporary and for a borrowed register, once they are needed.
    cycle_slot: Option<i32>,
    borrow_slot: Option<i32>,
}

impl<'a> Moves<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Moves {
            pending: Vec::new(memory),
            read: 0,
            written: 0,
            cycle_slot: None,
            borrow_slot: None,
        }
    }

    /// Fills in `readers` and `overwriter`.
    fn find_dependences(&mut self) -> Fallible {
        let is_large = self.pending.len() > SEARCHED_MOVES;
        let mut writers = Map::new(*self.pending.allocator());
        for (i, step) in self.pending.iter().enumerate().filter(|_| is_large) {
            writers.insert(step.to, i as u32)?;
        }
        for i in 0..self.pending.len() {
            let overwriter = match self.pending[i].from {
                Rvalue::Loc(from) if is_large => writers.get(&from).copied(),
                from => self.pending.iter().position(|it| from == it.to.into()).map(|i| i as u32),
            };
            self.pending[i].overwriter = overwriter.into();
            if let Some(overwriter) = overwriter {
                self.pending[overwriter as usize].readers += 1;
            }
        }
        Ok(())
    }

    /// The move after `step` in its cycle.
    fn next_in_cycle(&self, step: usize) -> usize {
        self.pending[step].overwriter.get().expect("only cycles are left") as usize
    }
}

impl FunctionEmitter<'_, '_> {
    /// Adds a move of 4, 8 or 16 bytes to the group that [`Self::resolve_moves`] makes.
    #[inline]
    pub fn add_move(&mut self, to: Loc, from: Rvalue, bytes: u32) {
        let (moves, writes) = (&mut self.moves, bit_of(to));
        moves.written |= writes;
        if from != Rvalue::Loc(to) {
            let reads = if let Rvalue::Loc(from) = from { bit_of(from) } else { 0 };
            moves.read |= reads;
            let step = PendingMove {
                to,
                from,
                bytes,
                writes,
                reads,
                readers: 0,
                overwriter: Packed::NONE,
            };
            self.asm.note(moves.pending.push(step));
        }
    }

    /// Whether the group has a move that takes an instruction.
    #[inline]
    pub fn has_moves(&self) -> bool {
        !self.moves.pending.is_empty()
    }

    /// Makes the group's moves as if all at once. It may overwrite the caller-saved registers in
    /// `free` that no move names.
    #[inline]
    pub fn resolve_moves(&mut self, free: RegSet) {
        if self.has_moves() {
            self.sequence(free);
        }
        (self.moves.read, self.moves.written) = (0, 0);
    }

    #[inline(never)]
    fn sequence(&mut self, free: RegSet) {
        let free = free - RegSet::from_bits((self.moves.read | self.moves.written) as u32);
        for _ in 0..SWEEPS {
            let (count, read) = (self.moves.pending.len(), core::mem::take(&mut self.moves.read));
            let mut waiting = 0;
            for i in 0..count {
                let step = self.moves.pending[i];
                if step.writes & read == 0 {
                    self.move_one(step.to, step.from, step.bytes, free);
                } else {
                    self.moves.pending[waiting] = step;
                    self.moves.read |= step.reads;
                    waiting += 1;
                }
            }
            self.moves.pending.truncate(waiting);
            if waiting == 0 {
                return;
            } else if waiting == count {
                break;
            }
        }
        self.move_in_order(free);
        self.moves.pending.clear();
    }

    #[inline(never)]
    fn move_in_order(&mut self, free: RegSet) {
        let found = self.moves.find_dependences();
        self.asm.note(found);
        let count = self.moves.pending.len();
        let mut left = count;
        for first in 0..count {
            let mut next = Some(first);
            while let Some(i) = next.filter(|&i| self.moves.pending[i].readers == 0) {
                let PendingMove { to, from, bytes, overwriter, .. } = self.moves.pending[i];
                self.move_one(to, from, bytes, free);
                self.moves.pending[i].readers = DONE;
                left -= 1;
                next = overwriter.get().map(|next| next as usize);
                next.inspect(|&next| self.moves.pending[next].readers -= 1);
            }
        }
        if left != 0 && found.is_ok() {
            (0..count).for_each(|first| self.rotate_cycle(first, free));
        }
    }

    /// Makes the moves of the cycle through `first`, unless they are made.
    fn rotate_cycle(&mut self, first: usize, free: RegSet) {
        let moves = &mut self.moves;
        if moves.pending[first].readers == DONE {
            return;
        }
        let (mut last, mut all_general) = (first, true);
        loop {
            moves.pending[last].readers = DONE;
            all_general &=
                matches!(moves.pending[last].to, Loc::Reg(reg) if reg.class() == RegClass::General);
            match moves.next_in_cycle(last) {
                next if next == first => break,
                next => last = next,
            }
        }
        // The last move reads what the first overwrites.
        let closing = moves.pending[last];
        let temp = (!all_general).then(|| self.cycle_temp(closing.bytes, free));
        let free = if let Some(Loc::Reg(temp)) = temp { free.without(temp) } else { free };
        temp.inspect(|&temp| self.move_one(temp, closing.from, closing.bytes, free));
        let mut step = first;
        while step != last {
            match self.moves.pending[step] {
                PendingMove { to: Loc::Reg(to), from: Rvalue::Loc(from), .. } if all_general => {
                    self.asm.xchg(Size::S64, from, to);
                }
                PendingMove { to, from, bytes, .. } => self.move_one(to, from, bytes, free),
            }
            step = self.moves.next_in_cycle(step);
        }
        temp.inspect(|&temp| self.move_one(closing.to, temp.into(), closing.bytes, free));
    }

    fn cycle_temp(&mut self, bytes: u32, free: RegSet) -> Loc {
        let class = if bytes == 16 { RegClass::Float } else { RegClass::General };
        match (free & RegSet::CALLER_SAVED & class.allocatable()).first() {
            Some(reg) => Loc::Reg(reg),
            None => {
                Loc::Frame(*self.moves.cycle_slot.get_or_insert_with(|| self.frame.allocate(16, 8)))
            }
        }
    }

    /// Makes one move of 4, 8 or 16 bytes, as [`Self::resolve_moves`] would.
    #[inline]
    pub fn move_one(&mut self, to: Loc, from: Rvalue, bytes: u32, free: RegSet) {
        let is_general = |reg: Reg| reg.class() == RegClass::General;
        match (to, from, bytes) {
            (Loc::Reg(to), Rvalue::Loc(Loc::Reg(from)), _) if to == from => {}
            (Loc::Reg(to), Rvalue::Loc(Loc::Reg(from)), 8)
                if is_general(to) && is_general(from) =>
            {
                self.asm.mov(Size::S64, to, from);
            }
            (Loc::Reg(to), Rvalue::Loc(Loc::Frame(from)), 8) if is_general(to) => {
                self.asm.reload(to, from)
            }
            (Loc::Frame(to), Rvalue::Loc(Loc::Reg(from)), 8) if is_general(from) => {
                self.asm.spill(to, from)
            }
            _ => self.move_any(to, from, bytes, free),
        }
    }

    /// Makes a move of 4, 8 or 16 bytes to a register, if the flags show `cond`.
    pub fn move_if(&mut self, cond: Cond, to: Reg, from: Loc, bytes: u32) {
        if to.class() == RegClass::General {
            return self.asm.cmov(cond, Size::of_bytes(bytes), to, from);
        }
        let kept = self.asm.new_label();
        self.asm.branch(cond.negated(), kept);
        self.move_any(to.into(), from.into(), bytes, RegSet::EMPTY);
        self.asm.bind(kept);
    }

    #[inline(never)]
    fn move_any(&mut self, to: Loc, from: Rvalue, bytes: u32, free: RegSet) {
        let (asm, size) = (&mut self.asm, Size::of_bytes(bytes));
        let is_sse = |reg: Reg| reg.class() == RegClass::Float;
        let signed = |bits: i64| if bytes == 4 { (bits as i32).into() } else { bits };
        match (Rm::from(to), from) {
            _ if from == Rvalue::Loc(to) => {}
            (Rm::Reg(to), Rvalue::Loc(Loc::Reg(from))) if is_sse(from) => match to.class() {
                RegClass::Float => asm.vector(Vector::Move, to, from),
                RegClass::General => asm.mov_from_sse(size, to, from),
            },
            (Rm::Reg(to), _) if !is_sse(to) => self.out.linker.load(asm, to, from, bytes),
            (Rm::Reg(to), Rvalue::Loc(from)) => match Rm::from(from) {
                Rm::Reg(from) => asm.mov_to_sse(size, to, from),
                Rm::Mem(from) => asm.load_sse(bytes, to, from),
            },
            (Rm::Reg(to), Rvalue::Const(0)) => asm.vector(Vector::Xor, to, to),
            (Rm::Mem(to), Rvalue::Loc(Loc::Reg(from))) => asm.store_any(bytes, to, from),
            (Rm::Mem(_), Rvalue::Const(bits))
                if self.out.linker.target.allows_immediate(signed(bits)) =>
            {
                let words = (0..bytes.div_ceil(8)).map(|index| to.word(index));
                words.for_each(|word| asm.store_imm(size, word, bits as i32));
            }
            _ => self.move_through_register(to, from, bytes, free),
        }
    }

    /// Makes a move that no one instruction can, a word at a time through a general register.
    fn move_through_register(&mut self, to: Loc, from: Rvalue, bytes: u32, free: RegSet) {
        let spare = (free & RegSet::CALLER_SAVED & RegClass::General.allocatable()).first();
        let temp = spare.unwrap_or(Reg::RAX);
        let saved = spare.is_none().then(|| {
            Loc::Frame(*self.moves.borrow_slot.get_or_insert_with(|| self.frame.allocate(8, 8)))
        });
        saved.inspect(|&saved| self.asm.store(Size::S64, saved, temp));
        let size = Size::of_bytes(bytes);
        self.out.linker.load(&mut self.asm, temp, from, bytes);
        match Rm::from(to) {
            Rm::Reg(to) => self.asm.mov_to_sse(size, to, temp),
            Rm::Mem(low) => {
                self.asm.store(size, low, temp);
                if let (Rvalue::Loc(from), 16) = (from, bytes) {
                    self.asm.mov(size, temp, from.word(1));
                    self.asm.store(size, to.word(1), temp);
                }
            }
        }
        saved.inspect(|&saved| self.asm.mov(Size::S64, temp, saved));
    }
}
