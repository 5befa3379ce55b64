//! The section `.eh_frame`, read off the instructions that make and unmake each frame.

use gimli::write::{
    CallFrameInstruction as Rule, CommonInformationEntry, DebugFrame, EhFrame,
    FrameDescriptionEntry, FrameTable, Result,
};
use gimli::{
    DW_EH_PE_absptr, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DwEhPe, Encoding, Format, Register, X86_64,
};
use iced_x86::{Mnemonic, Register as Operand};

use super::outline::{Function, Outline};
use super::section::{Relocatable, code_address};
use crate::decode;

pub(super) fn frames(outline: &Outline<'_>) -> Result<Relocatable> {
    let mut section = EhFrame(Relocatable::default());
    table(outline, DW_EH_PE_pcrel | DW_EH_PE_sdata4).write_eh_frame(&mut section)?;
    Ok(section.0)
}

/// The same as `.debug_frame`, whose addresses are absolute.
pub(super) fn debug_frames(outline: &Outline<'_>) -> Result<Relocatable> {
    let mut section = DebugFrame(Relocatable::default());
    table(outline, DW_EH_PE_absptr).write_debug_frame(&mut section)?;
    Ok(section.0)
}

fn table(outline: &Outline<'_>, addresses: DwEhPe) -> FrameTable {
    let encoding = Encoding { format: Format::Dwarf32, version: 1, address_size: 8 };
    let mut common = CommonInformationEntry::new(encoding, 1, -8, X86_64::RA);
    common.fde_address_encoding = addresses;
    common.add_instruction(Rule::Cfa(X86_64::RSP, 8));
    common.add_instruction(Rule::Offset(X86_64::RA, -8));
    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    for function in &outline.functions {
        table.add_fde(common, describe(outline.code, function));
    }
    table
}

fn describe(code: &[u8], function: &Function) -> FrameDescriptionEntry {
    let (start, end) = (function.start, function.instructions_end);
    let mut entry = FrameDescriptionEntry::new(code_address(start), end - start);
    let mut to_save = function.saved.iter().zip(3..);
    let mut is_leaving = false;
    for inst in decode::decoder(code, start..end) {
        let mut add = |rule| entry.add_instruction(inst.next_ip32() - start, rule);
        // The instruction after the frame is gone is the return.
        if core::mem::take(&mut is_leaving) {
            add(Rule::RestoreState);
        }
        match (inst.mnemonic(), inst.op0_register()) {
            (Mnemonic::Push, Operand::RBP) => {
                add(Rule::CfaOffset(16));
                add(Rule::Offset(X86_64::RBP, -16));
            }
            (Mnemonic::Mov, Operand::RBP) => add(Rule::CfaRegister(X86_64::RBP)),
            (Mnemonic::Push, _) if let Some((&reg, word)) = to_save.next() => {
                add(Rule::Offset(Register(reg), -8 * word));
            }
            (Mnemonic::Pop, Operand::RBP) | (Mnemonic::Leave, _) => {
                add(Rule::RememberState);
                add(Rule::Cfa(X86_64::RSP, 8));
                add(Rule::Restore(X86_64::RBP));
                is_leaving = true;
            }
            _ => {}
        }
    }
    entry
}
