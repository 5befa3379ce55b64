//! What the allocator is told about a function: its SSA form, with the instructions opaque.

use core::ops::Range;

use stillpoint_mem::{Id, define_id, in_range};

use crate::register::{Reg, RegClass, RegSet};

define_id! {
    /// A virtual register, which is defined once.
    pub struct VReg = "v"
}

/// Consecutive entries of one of the flat arrays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IxRange {
    pub start: u32,
    pub end: u32,
}

impl IxRange {
    pub fn new(start: usize, end: usize) -> IxRange {
        IxRange { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// A function in SSA form.
///
/// Blocks are in a reverse postorder: each but the first has a predecessor before it, and comes
/// after the blocks that dominate it. The code is best when every loop is contiguous, its cold
/// blocks included. This need not be the order of emission.
#[derive(Clone, Copy, Debug)]
pub struct VFunction<'f> {
    /// Indexed by [`VReg`]. Entries that nothing mentions are harmless.
    pub values: &'f [ValueInfo],
    pub blocks: &'f [VBlock],
    /// The instructions of all blocks, in the order of the blocks and without gaps.
    pub insts: &'f [VInst],
    pub operands: &'f [VOperand],
    pub edges: &'f [VEdge],
    /// The parameters of blocks and the arguments of edges.
    pub lists: &'f [VReg],
    pub registers: RegisterFile,
}

/// All that the allocator knows of the machine. Each class has at least as many registers as one
/// instruction needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct RegisterFile {
    /// Those that may hold values.
    pub allocatable: RegSet,
    /// Those of them that a call destroys. Using any other costs a save in the prologue.
    pub caller_saved: RegSet,
    /// Those in which a reference may stay across a call that is a safepoint.
    pub call_roots: RegSet,
}

impl RegisterFile {
    #[inline]
    pub fn callee_saved(&self) -> RegSet {
        self.allocatable - self.caller_saved
    }

    #[inline]
    pub(super) fn is_call(&self, inst: &VInst) -> bool {
        ((self.caller_saved & RegClass::General.registers()) - inst.clobbers).is_empty()
    }
}

impl<'f> VFunction<'f> {
    #[inline]
    pub fn value(&self, value: VReg) -> &'f ValueInfo {
        in_range(self.values.get(value.index()))
    }

    #[inline]
    pub fn kind(&self, value: VReg) -> VType {
        self.value(value).kind
    }

    #[inline]
    pub fn is_constant(&self, value: VReg) -> bool {
        matches!(self.value(value).origin, VOrigin::Constant)
    }

    /// The value that every use of `value` keeps alive.
    #[inline]
    pub fn base_of(&self, value: VReg) -> Option<VReg> {
        match self.value(value).origin {
            VOrigin::Derived(base) if !self.is_constant(base) => Some(base),
            _ => None,
        }
    }

    #[inline]
    pub fn list(&self, span: IxRange) -> &'f [VReg] {
        in_range(self.lists.get(span.range()))
    }

    #[inline]
    pub fn operands_of(&self, inst: usize) -> &'f [VOperand] {
        in_range(self.operands.get(in_range(self.insts.get(inst)).operands.range()))
    }

    #[inline]
    pub fn edges_of(&self, block: usize) -> &'f [VEdge] {
        in_range(self.edges.get(in_range(self.blocks.get(block)).edges.range()))
    }

    /// The registers in which references may stay across `safepoint`.
    pub fn root_registers(&self, safepoint: SafepointKind) -> RegSet {
        match safepoint {
            SafepointKind::Poll => RegClass::General.registers() & self.registers.allocatable,
            SafepointKind::Call => self.registers.call_roots,
        }
    }
}

/// A basic block. The first has no parameters and no predecessors.
#[derive(Clone, Copy, Debug)]
pub struct VBlock {
    /// At least one. The last is the terminator, whose definitions nothing may use.
    pub insts: IxRange,
    /// In [`VFunction::lists`].
    pub params: IxRange,
    pub edges: IxRange,
    /// How often the block runs, in any unit. It is at least 1.
    pub frequency: u32,
    /// The block hardly ever runs, so what it needs has no say in other blocks.
    pub cold: bool,
}

impl VBlock {
    /// What an instruction here costs.
    #[inline]
    pub(super) fn weight(&self) -> u32 {
        if self.cold { 0 } else { self.frequency }
    }
}

/// A way out of a block. Critical edges and several edges to one block are allowed.
#[derive(Clone, Copy, Debug)]
pub struct VEdge {
    pub target: u32,
    /// In [`VFunction::lists`], one for each parameter of the target and of the same width.
    pub args: IxRange,
}

#[derive(Clone, Copy, Debug)]
pub struct VInst {
    /// They may be in any order, but the allocator is quickest where a result comes first.
    pub operands: IxRange,
    /// Destroyed after the uses are read. A fixed definition may be among them.
    pub clobbers: RegSet,
    pub safepoint: Option<SafepointKind>,
}

/// An instruction during which objects may move. It updates the references that outlive it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SafepointKind {
    /// Any general register may hold a root.
    Poll,
    /// Only [`RegisterFile::call_roots`] may.
    Call,
}

#[derive(Clone, Copy, Debug)]
pub struct ValueInfo {
    pub kind: VType,
    pub origin: VOrigin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VType {
    /// An integer of either width. It is moved and spilled whole.
    #[default]
    I64,
    Ref,
    F32,
    F64,
    /// Two references in one register of the float class.
    Ref2,
}

impl VType {
    #[inline]
    pub fn class(self) -> RegClass {
        if matches!(self, VType::I64 | VType::Ref) { RegClass::General } else { RegClass::Float }
    }

    /// The size of a move and of a spill slot.
    pub fn bytes(self) -> u8 {
        match self {
            VType::F32 => 4,
            VType::I64 | VType::F64 | VType::Ref => 8,
            VType::Ref2 => 16,
        }
    }

    #[inline]
    pub fn is_reference(self) -> bool {
        matches!(self, VType::Ref | VType::Ref2)
    }
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VOrigin {
    /// One definition or block parameter.
    Defined,
    /// As `Defined`, for a reference derived from this base, which is `Defined`, `Incoming` or
    /// `Constant`. Every use of the value keeps the base alive, so the base's definition must
    /// dominate them all.
    Derived(VReg),
    /// No definition: it is recomputed wherever it is needed, never spilled, and never a root.
    Constant,
    /// No definition: an argument in the caller's memory, at this offset from the frame pointer.
    /// That memory is its spill slot.
    Incoming(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VOperand {
    pub value: VReg,
    pub role: Role,
    pub constraint: Constraint,
}

/// When an instruction touches an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Read at the start, so a definition or a clobber may take its place.
    Use,
    /// Written at the end.
    Def,
    /// Intact until the end. At a safepoint, a reference in this role is a root.
    LateUse,
    /// Written at the start, so it shares with no use and no clobber. A temporary is one of these.
    EarlyDef,
}

impl Role {
    #[inline]
    pub fn is_use(self) -> bool {
        matches!(self, Role::Use | Role::LateUse)
    }
}

/// Where an operand may be. A number is the position of a [`Role::Use`] among the
/// operands of the same instruction, whose own constraint is `Reg`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constraint {
    /// A register of the value's class.
    Reg,
    /// This register. It is not for a late use.
    Fixed(Reg),
    /// For a use: a register or a slot.
    Any,
    /// For a use that is only described or is read on a cold path, such as deopt state or a fault's
    /// detail: wherever the value is, [`Assigned::Constant`](super::Assigned::Constant) included.
    /// It never causes a load.
    Anywhere,
    /// For a definition: the register of that use, which is a copy if the value lives on.
    Reuse(u8),
    /// As `Reuse`, with that use or the next, which commute. The next may be `Any`. The emitter
    /// sees which of the two shares the definition's register.
    ReuseEither(u8),
    /// For a definition: any register, but best that of this use, as for a copy or a `lea`. The
    /// use may also be `Any`.
    Prefer(u8),
}

impl Constraint {
    #[inline]
    pub(super) fn is_fixed(self) -> bool {
        matches!(self, Self::Fixed(_))
    }

    /// The use that a two-address definition overwrites, or the first of two that it may.
    #[inline]
    pub(super) fn reused(self) -> Option<u8> {
        if let Self::Reuse(from) | Self::ReuseEither(from) = self { Some(from) } else { None }
    }

    /// The uses whose register a definition would take. They are the same unless two commute.
    #[inline]
    pub(super) fn sources(self) -> Option<[u8; 2]> {
        match self {
            Constraint::Reuse(from) | Constraint::Prefer(from) => Some([from, from]),
            Constraint::ReuseEither(from) => Some([from, from + 1]),
            _ => None,
        }
    }
}

impl VOperand {
    #[inline]
    pub fn read(value: VReg, constraint: Constraint) -> VOperand {
        VOperand { value, role: Role::Use, constraint }
    }

    #[inline]
    pub fn late(value: VReg, constraint: Constraint) -> VOperand {
        VOperand { value, role: Role::LateUse, constraint }
    }

    #[inline]
    pub fn write(value: VReg, constraint: Constraint) -> VOperand {
        VOperand { value, role: Role::Def, constraint }
    }

    #[inline]
    pub fn early(value: VReg, constraint: Constraint) -> VOperand {
        VOperand { value, role: Role::EarlyDef, constraint }
    }
}
