//! Chooses the frame words of a function that become variables.
//!
//! It needs one function's instructions. It guarantees that every access through `r10` to a promoted word
//! is of exactly one variable, or of a split word.
//!
//! A word qualifies if it is accessed through `r10` only, aligned and at one size. That no pointer
//! reaches it is a guess, which the solver checks.
//!
//! clang spills 32-bit registers to the low halves of words, and uses the same words for 64-bit ones at other
//! times. Such a *split* word is two variables: one for what a load of its low half gives, and one for a load of
//! the whole. A store of the half changes the second only if the word is *torn*, which means that the whole may be
//! loaded after it. [`BytecodeCfg::torn_words`](super::cfg::BytecodeCfg::torn_words) finds those.

use stillpoint_mem::{Arena, Fallible, ones};

use crate::model::{AluOp, Callee, FRAME_SIZE, Inst, Operand, Reg, Size, Width};

/// A set of variables: `r0` to `r9`, [`LENGTH`], [`Reg::CALL_AREA`], and then the slots.
pub type VariableSet = u128;
/// The variable that follows what is known of the length of the entry's memory.
pub const LENGTH: usize = Reg::FRAME.index();

const WORDS: usize = FRAME_SIZE as usize / 8;
/// The most variables of one or two bytes. Each may be spilled to a whole word, so a frame full of
/// them would take eight times its size.
const NARROW_VARIABLES: usize = 16;
/// This many words in a row look like spills. See [`guess_reach`].
const SPILL_RUN: u32 = 4;

pub struct PromotedSlots<'s> {
    pub frame: FrameWords,
    /// For each promoted word, the variable of its lowest slot.
    first: &'s [u8],
    /// How many variables the function has.
    pub variables: usize,
    /// The words that are variables, lowest address in bit 0.
    pub promoted: u64,
    /// Those of them that are split, and those of these that are known to be torn.
    pub split: u64,
    pub torn: u64,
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

/// A guess at the words that pointers reach, given those that they are made to point at, and those that
/// are both stored and loaded through `r10`.
///
/// clang puts the locals whose address is taken above its spill slots, so all from the lowest of them upward
/// is seldom short. But the results of its own library calls go below the spills. So where there is nothing
/// under that lowest word, a long run of reloaded words is taken to be them.
fn guess_reach(pointed_at: u64, reloaded: u64) -> u64 {
    let upward = u64::MAX.checked_shl(pointed_at.trailing_zeros()).unwrap_or(0);
    let spills = if reloaded & !upward == 0 { reloaded & !pointed_at } else { 0 };
    let runs = (0..SPILL_RUN).fold(spills, |starts, ahead| starts & spills >> ahead);
    (0..SPILL_RUN).fold(upward, |reach, ahead| reach & !(runs << ahead))
}

/// The word that `r = r10; r += offset` points at, if that is what the two instructions are.
fn pointed_at(frame: FrameWords, inst: Inst, next: Option<&Inst>) -> u64 {
    use AluOp::{Add, Mov};
    match (inst, next) {
        (
            Inst::Alu { op: Mov, dst: copy, .. },
            Some(&Inst::Alu { op: Add, width: Width::W64, dst, src: Operand::Imm(offset) }),
        ) if dst == copy => {
            let start =
                i16::try_from(offset).ok().and_then(|offset| frame.position(offset, Size::B1));
            start.map_or(0, |start| 1 << word_at(start))
        }
        _ => 0,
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
        let (mut splittable, mut pointed, mut loaded, mut stored) = (u64::MAX, 0, 0, 0);
        for (index, &inst) in insts.iter().enumerate() {
            if takes_address(inst) {
                address_taken = true;
                pointed |= pointed_at(frame, inst, insts.get(index + 1));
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
            *if matches!(inst, Inst::Load { .. }) { &mut loaded } else { &mut stored } |= words;
            sizes[word_at(start)] |= size as u8;
            let extends_sign = matches!(inst, Inst::Load { signed: true, .. });
            if start % 8 != 0 || (size as u8) < 4 || extends_sign {
                splittable &= !words;
            }
            if atomic || start % size as usize != 0 {
                aliased |= words;
            }
        }

        if address_taken {
            aliased |= if conservative { u64::MAX } else { guess_reach(pointed, loaded & stored) };
        }
        let (mut variables, mut narrow, mut promoted) = (Reg::COUNT, 0, 0);
        let mut split = 0;
        for word in ones(accessed & !aliased) {
            let is_split = splittable >> word & 1 != 0 && sizes[word] != Size::B8 as u8;
            let slots = if is_split { 2 } else { 8 / usize::from(sizes[word]) };
            narrow += if slots > 2 { slots } else { 0 };
            let fits = variables + slots <= VariableSet::BITS as usize
                && (slots <= 2 || narrow <= NARROW_VARIABLES);
            // Slots that share a word share its owner, so they are variables only while it has none.
            let is_uniform = sizes[word].is_power_of_two() && (slots == 1 || !conservative);
            if (is_split || is_uniform) && fits {
                sizes[word] = variables as u8;
                variables += slots;
                promoted |= 1 << word;
                split |= u64::from(is_split) << word;
            }
        }
        let in_memory = accessed & !promoted;
        Ok(PromotedSlots {
            frame,
            first: sizes,
            variables,
            promoted,
            split,
            torn: 0,
            in_memory,
            address_taken,
        })
    }

    /// The variable that stands for an access, if there is one.
    #[inline]
    pub fn variable(&self, base: Reg, offset: i16, size: Size) -> Option<usize> {
        let start = (base == Reg::FRAME).then(|| self.frame.position(offset, size))??;
        let word = word_at(start);
        let slot = match self.split >> word & 1 {
            0 => (start % 8) >> (size as u8).trailing_zeros(),
            _ => usize::from(size == Size::B8),
        };
        (self.promoted >> word & 1 != 0).then(|| usize::from(self.first[word]) + slot)
    }

    /// The word of an access through `r10`, if that is split.
    #[inline]
    pub fn split_word(&self, offset: i16, size: Size) -> Option<usize> {
        let word = word_at(self.frame.position(offset, size)?);
        (self.split >> word & 1 != 0).then_some(word)
    }

    /// The variables of a split word: for its low half, and for the whole.
    pub fn halves(&self, word: usize) -> [usize; 2] {
        [0, 1].map(|slot| usize::from(self.first[word]) + slot)
    }
}
