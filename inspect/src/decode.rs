//! Decoding a function into its instructions and jump tables. Addresses are offsets into the code.

use alloc::vec::Vec;
use core::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use stillpoint_codegen::tables::StackMaps;

/// The REX prefix and the opcode of `mov reg, imm64`. An import's relocation is that of such an immediate.
pub(crate) const BYTES_BEFORE_IMM64: u32 = 2;

pub(crate) struct DecodedFunction {
    pub instructions: Vec<Instruction>,
    /// The offset of each jump table, ascending, and where its entries lead.
    pub tables: Vec<(u32, Vec<u32>)>,
}

pub(crate) fn decoder(code: &[u8], range: Range<u32>) -> Decoder<'_> {
    let bytes = code.get(range.start as usize..range.end as usize).unwrap_or_default();
    Decoder::with_ip(64, bytes, range.start.into(), DecoderOptions::NONE)
}

/// The offset that a `lea` relative to `rip` gives.
pub(crate) fn address_taken(inst: &Instruction) -> Option<u32> {
    (inst.mnemonic() == Mnemonic::Lea && inst.is_ip_rel_memory_operand())
        .then(|| inst.ip_rel_memory_address() as u32)
}

/// Where a direct jump or branch leads.
pub(crate) fn branch_target(inst: &Instruction) -> Option<u32> {
    use FlowControl::{ConditionalBranch, UnconditionalBranch};
    matches!(inst.flow_control(), ConditionalBranch | UnconditionalBranch)
        .then(|| inst.near_branch_target() as u32)
}

/// Where `inst` may go other than to the next: the target of a branch, or a call's landing block.
pub(crate) fn side_exit(inst: &Instruction, maps: &StackMaps<'_>) -> Option<u32> {
    branch_target(inst).or_else(|| maps.landing(inst.next_ip32()))
}

/// Decodes the function in `range`, whose jump tables come last and are known by being referred to.
pub(crate) fn function(code: &[u8], range: Range<u32>) -> DecodedFunction {
    let (mut instructions, mut starts, mut end) = (Vec::new(), Vec::new(), range.end);
    for inst in decoder(code, range.clone()) {
        if inst.ip32() >= end {
            break;
        }
        if let Some(table) = address_taken(&inst).filter(|&at| at > inst.ip32() && at < range.end) {
            starts.push(table);
            end = end.min(table);
        }
        instructions.push(inst);
    }
    starts.sort_unstable();
    starts.dedup();
    let ends = starts.iter().skip(1).chain([&range.end]);
    let tables = starts.iter().zip(ends).map(|(&start, &end)| {
        let (entries, _) = code.get(start as usize..end as usize).unwrap_or_default().as_chunks();
        (start, entries.iter().map(|&it| start.wrapping_add(u32::from_le_bytes(it))).collect())
    });
    DecodedFunction { instructions, tables: tables.collect() }
}
