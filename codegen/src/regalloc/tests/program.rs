//! An owned input for the allocator, built block by block.

use std::vec::Vec;

use allocator_api2::alloc::Global;
use stillpoint_mem::{Arena, Id, Memory};

use crate::regalloc::*;
use crate::x64::{Reg, RegSet};

#[derive(Default)]
pub struct Program {
    pub values: Vec<ValueInfo>,
    pub blocks: Vec<VBlock>,
    pub insts: Vec<VInst>,
    operands: Vec<VOperand>,
    pub edges: Vec<VEdge>,
    lists: Vec<VReg>,
    pub registers: RegisterFile,
    pub watched: Vec<VReg>,
}

fn append<T: Copy>(pool: &mut Vec<T>, items: &[T]) -> IxRange {
    pool.extend_from_slice(items);
    IxRange::new(pool.len() - items.len(), pool.len())
}

impl Program {
    /// A program whose entry block is open, with roots allowed in callee-saved registers.
    pub fn new() -> Program {
        let registers = RegisterFile {
            allocatable: RegSet::ALLOCATABLE,
            caller_saved: RegSet::CALLER_SAVED,
            call_roots: RegSet::CALLEE_SAVED,
        };
        let mut program = Program { registers, ..Program::default() };
        program.block(ENTRY, &[]);
        program
    }

    pub fn value(&mut self, kind: VType, origin: VOrigin) -> VReg {
        self.values.push(ValueInfo { kind, origin });
        VReg::new(self.values.len() - 1)
    }

    pub fn fresh(&mut self, kind: VType) -> VReg {
        self.value(kind, VOrigin::Defined)
    }

    /// Opens the next block. A frequency of 0 makes it cold.
    pub fn block(&mut self, frequency: u32, params: &[VReg]) {
        self.blocks.push(VBlock {
            insts: IxRange::new(self.insts.len(), self.insts.len()),
            params: append(&mut self.lists, params),
            edges: IxRange::new(self.edges.len(), self.edges.len()),
            frequency: frequency.max(1),
            cold: frequency == 0,
        });
    }

    pub fn push(
        &mut self,
        operands: &[VOperand],
        clobbers: RegSet,
        safepoint: Option<SafepointKind>,
    ) -> usize {
        let operands = append(&mut self.operands, operands);
        self.insts.push(VInst { operands, clobbers, safepoint });
        self.blocks.last_mut().unwrap().insts.end += 1;
        self.insts.len() - 1
    }

    pub fn inst(&mut self, operands: &[VOperand]) -> usize {
        self.push(operands, RegSet::EMPTY, None)
    }

    pub fn define(&mut self, kind: VType) -> VReg {
        let value = self.fresh(kind);
        self.inst(&[VOperand::write(value, Constraint::Reg)]);
        value
    }

    /// Reads each of `values` from a register, one instruction for each.
    pub fn read(&mut self, values: &[VReg]) {
        values.iter().for_each(|&value| _ = self.inst(&[VOperand::read(value, Constraint::Reg)]));
    }

    /// A two-address instruction.
    pub fn update(&mut self, input: VReg) -> VReg {
        let value = self.fresh(self.values[input.index()].kind);
        self.inst(&[
            VOperand::write(value, Constraint::Reuse(1)),
            VOperand::read(input, Constraint::Reg),
        ]);
        value
    }

    pub fn call(&mut self) -> usize {
        self.push(&[], RegSet::CALLER_SAVED, Some(SafepointKind::Call))
    }

    /// A call that returns a new reference.
    pub fn allocate(&mut self) -> VReg {
        let object = self.fresh(VType::Ref);
        let result = VOperand::write(object, Constraint::Fixed(Reg::RAX));
        self.push(&[result], RegSet::CALLER_SAVED, Some(SafepointKind::Call));
        object
    }

    pub fn poll(&mut self) -> usize {
        self.push(&[], RegSet::EMPTY, Some(SafepointKind::Poll))
    }

    pub fn edge(&mut self, target: usize, args: &[VReg]) {
        self.edges.push(VEdge { target: target as u32, args: append(&mut self.lists, args) });
        self.blocks.last_mut().unwrap().edges.end += 1;
    }

    /// Ends the block with a terminator that has no operands.
    pub fn branch(&mut self, edges: &[(usize, &[VReg])]) {
        self.inst(&[]);
        edges.iter().for_each(|&(target, args)| self.edge(target, args));
    }

    pub fn function(&self) -> VFunction<'_> {
        let Program { values, blocks, insts, operands, edges, lists, registers, .. } = self;
        VFunction { values, blocks, insts, operands, edges, lists, registers: *registers }
    }

    pub fn check(&self, allocation: &Allocation<'_>) -> Result<(), AllocFlaw> {
        check(&self.function(), allocation, &Arena::new(Memory::new(&Global)))
    }

    /// Allocates, checks, and shows the result to `inspect`.
    pub fn allocated<T>(&self, inspect: impl FnOnce(&Allocation<'_>, &Arena<'_>) -> T) -> T {
        let arena = Arena::new(Memory::new(&Global));
        let allocation = allocate(&self.function(), &self.watched, &arena).unwrap().unwrap();
        assert_eq!(self.check(allocation), Ok(()));
        inspect(allocation, &arena)
    }

    pub fn all_moves<'s>(&self, allocation: &Allocation<'s>) -> impl Iterator<Item = &'s Move> {
        allocation.moves.iter().map(|(copy, _)| copy)
    }

    /// The moves in `blocks` and on the edges between them.
    pub fn moves_in(&self, allocation: &Allocation<'_>, blocks: &[usize]) -> Vec<Move> {
        let mut moves: Vec<Move> = Vec::new();
        for data in blocks.iter().map(|&block| &self.blocks[block]) {
            moves.extend(data.insts.range().flat_map(|inst| allocation.moves_before(inst)));
            let inner = data
                .edges
                .range()
                .filter(|&edge| blocks.contains(&(self.edges[edge].target as usize)));
            moves.extend(inner.flat_map(|edge| allocation.moves_on(edge)));
        }
        moves
    }
}

/// The frequency of the entry block, and of a loop's body.
pub const ENTRY: u32 = 8;
pub const HOT: u32 = 64;
