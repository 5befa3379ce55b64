//! Chooses the frame words of a function that become variables.
//!
//! It needs one function's instructions. It guarantees that every access through `r10` to a promoted word
//! is of exactly one variable.
//!
//! A word qualifies if it is accessed through `r10` only, aligned and at one size. That no pointer
//! reaches it is a guess, which the solver checks.
//!
//! clang may spill a 32-bit number and a 64-bit one to the same word. Such a *mixed* word can be a variable too, as long
//! as it never has an owner. It often has, and a wrong guess costs another attempt. So this is tried only where the
//! word seems to hold a map, because a helper's call is many times slower if its map has been through memory.

use stillpoint_mem::{Arena, Fallible, ones};

use crate::model::limits::MAX_MAPS;
use crate::model::{AluOp, Callee, FIRST_MAP_NUMBER, FRAME_SIZE, Inst, Operand, Reg, Size, Width};

/// A set of variables: `r0` to `r9`, [`LENGTH`], [`Reg::CALL_AREA`], and then the slots.
pub type VariableSet = u128;
/// The variable that follows what is known of the length of the entry's memory.
pub const LENGTH: usize = Reg::FRAME.index();

const WORDS: usize = FRAME_SIZE as usize / 8;
/// The most variables of one or two bytes. Each may be spilled to a whole word, so a frame full of
/// them would take eight times its size.
const NARROW_VARIABLES: usize = 16;

pub struct PromotedSlots<'s> {
    pub frame: FrameWords,
    /// For each promoted word, the variable of its lowest slot.
    first: &'s [u8],
    /// How many variables the function has.
    pub variables: usize,
    /// The words that are variables, lowest address in bit 0.
    pub promoted: u64,
    /// Those of them whose low half is accessed by itself too.
    mixed: u64,
    /// The other words that are accessed through `r10`.
    pub in_memory: u64,
    /// Whether `r10` is used as a value.
    pub address_taken: bool,
}

/// A frame of this many bytes, as its words are told apart: each of the first 63 has a bit, and all
/// the others share the last. The lowest words are where clang spills.
#[derive(Clone, Copy)]
pub struct FrameWords(pub u32);

impl FrameWords {
    /// The position in the frame of an access at `r10 + offset`, if all of it is inside.
    pub fn position(self, offset: i16, size: Size) -> Option<usize> {
        let start = usize::try_from(self.0 as i32 + i32::from(offset)).ok()?;
        (start + size as usize <= self.0 as usize).then_some(start)
    }

    /// The last bit, if it stands for more than one word.
    fn shared(self) -> u64 {
        u64::from(self.0 > FRAME_SIZE) << (WORDS - 1)
    }
}

/// The bit for the word that holds the byte at `position`.
fn word_at(position: usize) -> usize {
    (position / 8).min(WORDS - 1)
}

fn takes_address(inst: Inst) -> bool {
    const FRAME: Operand = Operand::Reg(Reg::FRAME);
    matches!(
        inst,
        Inst::Alu { src: FRAME, .. }
            | Inst::Store { src: FRAME, .. }
            | Inst::Atomic { src: Reg::FRAME, .. }
            | Inst::Call(Callee::Register(Reg::FRAME))
    )
}

/// The words from the one that `r = r10; r += offset` points at upward. clang puts the locals whose
/// address is taken above its spill slots, so this guess at what pointers reach is seldom short.
fn pointed_at(frame: FrameWords, inst: Inst, next: Option<&Inst>) -> u64 {
    use AluOp::{Add, Mov};
    match (inst, next) {
        (
            Inst::Alu { op: Mov, dst: copy, .. },
            Some(&Inst::Alu { op: Add, width: Width::W64, dst, src: Operand::Imm(offset) }),
        ) if dst == copy => {
            let start =
                i16::try_from(offset).ok().and_then(|offset| frame.position(offset, Size::B1));
            start.map_or(0, |start| u64::MAX << word_at(start))
        }
        _ => 0,
    }
}

/// The registers and the words that seem to hold a map, from one pass that ignores all jumps.
#[derive(Default)]
struct MapGuesses {
    registers: u32,
    words: u64,
}

impl MapGuesses {
    fn follow(&mut self, inst: Inst, frame: FrameWords) {
        let is_map = |register: Reg| self.registers >> register.index() & 1 != 0;
        let writes_map = match inst {
            Inst::Const { value, .. } => value.wrapping_sub(FIRST_MAP_NUMBER) < MAX_MAPS as u64,
            Inst::Alu { op: AluOp::Mov, src: Operand::Reg(src), .. } => is_map(src),
            Inst::Store { base: Reg::FRAME, offset, size, src: Operand::Reg(src) }
                if is_map(src) =>
            {
                self.words |= frame.position(offset, size).map_or(0, |start| 1 << word_at(start));
                false
            }
            _ => false,
        };
        if let Some(index) = inst.written().map(Reg::index) {
            self.registers = self.registers & !(1 << index) | u32::from(writes_map) << index;
        }
    }
}

impl<'s> PromotedSlots<'s> {
    /// `aliased` are words that must stay in memory. So do all, if `conservative` and there is any
    /// pointer into the frame.
    pub fn choose(
        arena: &'s Arena<'_>,
        insts: &[Inst],
        frame: FrameWords,
        aliased: u64,
        conservative: bool,
    ) -> Fallible<Self> {
        let sizes = arena.slice(WORDS, 0u8)?;
        let (mut aliased, mut accessed, mut address_taken) =
            (aliased | frame.shared(), 0u64, false);
        let (mut maps, mut upper_halves) = (MapGuesses::default(), 0u64);
        for (index, &inst) in insts.iter().enumerate() {
            if cfg!(feature = "linux") {
                maps.follow(inst, frame);
            }
            if takes_address(inst) {
                address_taken = true;
                aliased |= if conservative {
                    u64::MAX
                } else {
                    pointed_at(frame, inst, insts.get(index + 1))
                };
            }
            let (offset, size, atomic) = match inst {
                Inst::Load { base: Reg::FRAME, offset, size, .. }
                | Inst::Store { base: Reg::FRAME, offset, size, .. } => (offset, size, false),
                Inst::Atomic { base: Reg::FRAME, offset, width, .. } => {
                    (offset, width.into(), true)
                }
                _ => continue,
            };
            let Some(start) = frame.position(offset, size) else { continue };
            let words = 1 << word_at(start) | 1 << word_at(start + size as usize - 1);
            accessed |= words;
            upper_halves |= if start % 8 == 0 { 0 } else { words };
            sizes[word_at(start)] |= size as u8;
            // Slots that share a word share its owner, so they are variables only while it has
            // none.
            if atomic || start % size as usize != 0 || (conservative && size != Size::B8) {
                aliased |= words;
            }
        }

        let (mut variables, mut narrow, mut promoted) = (Reg::COUNT, 0, 0);
        let mut mixed = 0;
        for word in ones(accessed & !aliased) {
            if sizes[word] == 8 | 4 && (maps.words & !upper_halves) >> word & 1 != 0 {
                (sizes[word], mixed) = (8, mixed | 1 << word);
            }
            let slots = 8 / usize::from(sizes[word]);
            narrow += if slots > 2 { slots } else { 0 };
            let fits = variables + slots <= VariableSet::BITS as usize
                && (slots <= 2 || narrow <= NARROW_VARIABLES);
            if sizes[word].is_power_of_two() && fits {
                sizes[word] = variables as u8;
                variables += slots;
                promoted |= 1 << word;
            }
        }
        let in_memory = accessed & !promoted;
        Ok(PromotedSlots {
            frame,
            first: sizes,
            variables,
            promoted,
            mixed,
            in_memory,
            address_taken,
        })
    }

    /// Whether an access that has a [variable](Self::variable) is to a mixed word.
    #[inline]
    pub fn is_mixed(&self, offset: i16, size: Size) -> bool {
        self.frame.position(offset, size).is_some_and(|start| self.mixed >> word_at(start) & 1 != 0)
    }

    /// The variable that stands for an access, if there is one.
    #[inline]
    pub fn variable(&self, base: Reg, offset: i16, size: Size) -> Option<usize> {
        let start = (base == Reg::FRAME).then(|| self.frame.position(offset, size))??;
        let slot = (start % 8) >> (size as u8).trailing_zeros();
        let word = word_at(start);
        (self.promoted >> word & 1 != 0).then(|| usize::from(self.first[word]) + slot)
    }
}
