//! The section `.llvm_stackmaps`, in version 3, with each record laid out as a statepoint's:
//!
//! ```text
//! calling convention | flags | count of deopt values | deopt values ... | base, derived ...
//! ```
//!
//! A base is a pair with itself. The deopt values of inlined frames follow each other, outermost
//! first, and the record has the innermost frame's id.

use std::collections::BTreeMap;
use std::vec::Vec;

use gimli::write::{Result, Writer};
use stillpoint_codegen::tables::{Location, StackMap, StackMaps};
use stillpoint_codegen::x64::{Object, Reg};

use super::section::{Relocatable, code_address};
use super::{ElfError, encoding};

const VERSION: u32 = 3;
/// LLVM's id for a statepoint that was given none.
const DEFAULT_ID: u64 = 0xabcd_ef00;

const REGISTER: u8 = 1;
const DIRECT: u8 = 2;
const INDIRECT: u8 = 3;
const CONSTANT: u8 = 4;
const CONSTANT_INDEX: u8 = 5;

/// The constants that do not fit in a location, each with its index.
type ConstantPool = BTreeMap<u64, i32>;

struct LlvmRecord {
    id: u64,
    /// From the start of the function.
    offset: u32,
    /// Each with its size.
    locations: Vec<(Location, u32)>,
}

fn locations(map: StackMap<'_>) -> Vec<(Location, u32)> {
    let deopt = map.deopt().flat_map(|frame| frame.values()).map(|it| (it.location, it.size));
    let head = [0, 0, deopt.clone().count() as u64].map(|word| (Location::Constant(word), 8));
    let ranges = map.ranges().flat_map(|range| range.offsets());
    let bases = map
        .roots()
        .chain(ranges.map(Location::Stack))
        .chain(map.constants().map(Location::Constant));
    let pairs = bases.map(|base| [base, base]).chain(map.derived().map(|it| [it.base, it.derived]));
    head.into_iter().chain(deopt).chain(pairs.flatten().map(|location| (location, 8))).collect()
}

pub(super) fn stack_maps(object: &Object<'_>) -> core::result::Result<Relocatable, ElfError> {
    let maps = StackMaps::open(object.stack_maps()).map_err(encoding)?;
    let (mut safepoints, mut records, mut functions) =
        (maps.iter().peekable(), Vec::new(), Vec::new());
    for function in object.functions() {
        let first = records.len();
        while let Some(safepoint) = safepoints.next_if(|it| it.offset <= function.end) {
            let locations = locations(safepoint.map);
            if locations.len() > 0xffff || locations.iter().any(|&(_, size)| size > 0xffff) {
                return Err(ElfError::TooManyLocations(safepoint.offset));
            }
            let id = safepoint.map.deopt().last().map_or(DEFAULT_ID, |frame| frame.id());
            records.push(LlvmRecord { id, offset: safepoint.offset - function.start, locations });
        }
        // The stack's size counts the saved frame pointer, and not the return address.
        let row = (function.start, u64::from(function.frame.size) + 8, records.len() - first);
        functions.extend((records.len() > first).then_some(row));
    }
    write(&functions, &records).map_err(encoding)
}

fn write(functions: &[(u32, u64, usize)], records: &[LlvmRecord]) -> Result<Relocatable> {
    let mut pool = ConstantPool::new();
    for &(location, _) in records.iter().flat_map(|record| &record.locations) {
        if let Location::Constant(bits) = location
            && i32::try_from(bits as i64).is_err()
        {
            pool.insert(bits, 0);
        }
    }
    pool.values_mut().zip(0..).for_each(|(index, next)| *index = next);

    let mut out = Relocatable::default();
    for word in [VERSION, functions.len() as u32, pool.len() as u32, records.len() as u32] {
        out.write_u32(word)?;
    }
    for &(start, stack_size, count) in functions {
        out.write_address(code_address(start), 8)?;
        out.write_u64(stack_size)?;
        out.write_u64(count as u64)?;
    }
    pool.keys().try_for_each(|&bits| out.write_u64(bits))?;
    records.iter().try_for_each(|record| write_record(&mut out, record, &pool))?;
    Ok(out)
}

fn write_record(out: &mut Relocatable, record: &LlvmRecord, pool: &ConstantPool) -> Result<()> {
    out.write_u64(record.id)?;
    out.write_u32(record.offset)?;
    out.write_u16(0)?;
    out.write_u16(record.locations.len() as u16)?;
    for &(location, size) in &record.locations {
        let (kind, register, offset) = match location {
            Location::Register(reg) => (REGISTER, reg.dwarf(), 0),
            Location::Address(offset) => (DIRECT, Reg::RBP.dwarf(), offset),
            Location::Stack(offset) => (INDIRECT, Reg::RBP.dwarf(), offset),
            Location::Constant(bits) if let Some(&index) = pool.get(&bits) => {
                (CONSTANT_INDEX, 0, index)
            }
            Location::Constant(bits) => (CONSTANT, 0, bits as i32),
        };
        for half in [kind.into(), size as u16, register, 0] {
            out.write_u16(half)?;
        }
        out.write_u32(offset as u32)?;
    }
    // Padding to 8 bytes, and then a count of no live-out registers with its own padding.
    out.write(&[0; 12][..8 + out.len() % 8])
}
