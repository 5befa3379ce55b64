//! Lays out a function's frame: what its own code uses, and under that the linker's words.
//!
//! ```text
//!              | call area                        |
//! ...unused... | result | 6th | 7th argument, ... | budget | caller's area | spills, locals | r10
//! ```
//!
//! A function has only those of the linker's words that it needs. See [`super::expand`] for their use.

use crate::model::limits::MAX_FRAME_BYTES;
use crate::model::{AluOp, ErrorKind, FRAME_SIZE, FRAME_STEP, Inst, Operand, Reg, within};

/// The words that the linker's code needs in a frame.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Needs {
    /// Whether it uses the call area of its caller.
    pub callers_area: bool,
    pub budget: bool,
    /// The bytes of its own call area.
    pub area: u32,
}

impl Needs {
    /// How far below the function's own bytes each of the three starts, in their order.
    fn depths(self) -> [u32; 3] {
        let callers_area = 8 * u32::from(self.callers_area);
        let budget = callers_area + 8 * u32::from(self.budget);
        [callers_area, budget, budget + self.area]
    }

    fn bytes(self) -> u32 {
        self.depths()[2]
    }
}

/// The size of a frame, and the offsets from `r10` of the words that it needs.
#[derive(Clone, Copy)]
pub struct FrameLayout {
    pub size: u32,
    pub callers_area: i16,
    pub budget: i16,
    pub area: i16,
}

impl FrameLayout {
    /// For a function whose own code uses `depth` bytes.
    pub fn new(depth: u32, needs: Needs) -> Result<FrameLayout, ErrorKind> {
        let own = u64::from(depth).next_multiple_of(8);
        let [callers_area, budget, area] = needs.depths().map(|it| own + u64::from(it));
        within(area, MAX_FRAME_BYTES, "bytes in a frame")?;
        let size = (area as u32).next_multiple_of(FRAME_STEP).max(FRAME_SIZE);
        let [callers_area, budget, area] =
            [callers_area, budget, area].map(|it| -(it as i32) as i16);
        Ok(FrameLayout { size, callers_area, budget, area })
    }
}

/// The depth to allow a function of an object that does not state it.
///
/// Code that passes the usual size was built for large frames. If it also points into its frame, it may
/// reach an array's start from a later element, and only the largest frame is sure to hold that. Other code
/// that does so merely faults, unless the linker's words lie there, which it would overwrite unnoticed.
pub fn sufficient_depth(insts: &[Inst], needs: Needs) -> u32 {
    const FRAME: Operand = Operand::Reg(Reg::FRAME);
    let points =
        |inst: &Inst| matches!(inst, Inst::Alu { src: FRAME, .. } | Inst::Store { src: FRAME, .. });
    match apparent_depth(insts) {
        depth if (depth > FRAME_SIZE || needs.bytes() != 0) && insts.iter().any(points) => {
            depth.max((MAX_FRAME_BYTES as u32).saturating_sub(needs.bytes()))
        }
        depth => depth,
    }
}

/// How much of its frame code seems to use.
///
/// clang names a local by an access through `r10`, or by an addition to a copy of `r10`. Neither has
/// to name the local's lowest byte, so a frame counts as having at least the usual size.
pub fn apparent_depth(insts: &[Inst]) -> u32 {
    let mut lowest = 0;
    for (at, inst) in insts.iter().enumerate() {
        match *inst {
            Inst::Load { base: Reg::FRAME, offset, .. }
            | Inst::Store { base: Reg::FRAME, offset, .. }
            | Inst::Atomic { base: Reg::FRAME, offset, .. } => lowest = offset.min(lowest),
            Inst::Alu { op: AluOp::Mov, dst: copy, src: Operand::Reg(Reg::FRAME), .. } => {
                if let Some(&Inst::Alu { op: AluOp::Add, dst, src: Operand::Imm(offset), .. }) =
                    insts.get(at + 1)
                    && dst == copy
                {
                    // One that no frame could hold is a pointer outside its object, as for `a[i - 100000]`.
                    lowest = lowest.min(offset.try_into().unwrap_or(0));
                }
            }
            _ => {}
        }
    }
    u32::from(lowest.unsigned_abs()).max(FRAME_SIZE)
}
