//! Divides an image's slots into functions.
//!
//! It needs the slots, sections, symbols and relocations. A function starts at a section, at a
//! function's symbol, and wherever something calls or points. A label starts one too if it stands
//! *apart*: it follows an `exit` or a jump, and no jump crosses it. So assembly needs no directive
//! for its entries.
//!
//! Within the size that an object gives a function, another starts only where it stands apart. So
//! the address of a C label cuts nothing in two. A `gotox` crosses all the rest of such a function.

use stillpoint_mem::{Fallible, Vec};

use super::{Image, ImageFunction, Linkage, Referent};
use crate::model::isa::{InstSlot, Semantics};
use crate::model::{Text, isa};

#[derive(Clone, Copy, Default)]
struct Mark {
    name: Text,
    starts_function: bool,
    is_indirect_jump: bool,
    /// Where the longest function that a symbol starts here ends.
    declared_end: u32,
    /// The jumps that cross the boundary before this slot, less those that cross the one before.
    crossings: i32,
}

pub fn find(image: &mut Image) -> Fallible {
    let mut marks = Vec::filled(image.slots.len() + 1, Mark::default(), image.memory())?;
    mark_references(image, &mut marks)?;
    for symbol in image.symbols.iter().rev() {
        let Some(mark) = marks.get_mut(symbol.slot as usize) else { continue };
        mark.name = symbol.name;
        mark.starts_function |= symbol.role != Linkage::Label;
        mark.declared_end = mark.declared_end.max(symbol.end);
    }

    let (mut crossings, mut section, mut declared_end) = (0, 0, 0);
    // The declared end of the last function with a `gotox`.
    let mut crossed_until = 0;
    for (at, mark) in (0..image.slots.len() as u32).zip(marks.iter()) {
        crossings += mark.crossings;
        while image.sections.get(section + 1).is_some_and(|next| next.start <= at) {
            section += 1;
        }
        let section = image.sections[section];
        let is_apart = || {
            let before = isa::decode(image.slots[at as usize - 1]);
            crossings == 0 && at >= crossed_until && before.is_ok_and(|before| before.ends_flow())
        };
        let is_marked = mark.starts_function || mark.name != Text::default() || at == declared_end;
        let starts = at == section.start
            || mark.starts_function && at >= declared_end
            || is_marked && is_apart();
        declared_end = declared_end.max(mark.declared_end);
        if mark.is_indirect_jump {
            crossed_until = declared_end;
        }
        if starts {
            // Only one of a known size may lack its `exit`. Another may be meant to run on.
            let (name, needs_exit) = (mark.name, at < declared_end);
            image.functions.push(ImageFunction {
                name,
                start: at,
                end: at,
                section,
                needs_exit,
            })?;
        }
        if let Some(function) = image.functions.last_mut() {
            function.end += 1;
        }
    }

    let Image { symbols, functions, slots, .. } = image;
    for function in functions.iter_mut().filter(|function| function.needs_exit) {
        function.needs_exit =
            reaches_its_end(&slots[function.start as usize..function.end as usize]);
    }
    let starts_function = |slot| functions.binary_search_by_key(&slot, |f| f.start).is_ok();
    symbols.retain(|symbol| symbol.role != Linkage::Label || starts_function(symbol.slot));
    for label in symbols.iter_mut().filter(|symbol| symbol.role == Linkage::Label) {
        label.role = Linkage::Global;
    }
    Ok(())
}

/// Whether control can fall or jump to just after the last slot.
fn reaches_its_end(function: &[InstSlot]) -> bool {
    let leads_there = |(at, &slot): (usize, &InstSlot)| {
        let decoded = isa::decode(slot).ok();
        let falls = at + 1 == function.len() && !decoded.is_some_and(|last| last.ends_flow());
        let jump = decoded.filter(|decoded| decoded.form.meaning != Semantics::CallLocal);
        falls || jump.and_then(|jump| jump.target(at)) == Some(function.len() as i64)
    };
    function.iter().enumerate().any(leads_there)
}

/// Linking reports what is invalid, and only if it is reachable, so here it is passed over.
fn mark_references(image: &mut Image, marks: &mut [Mark]) -> Fallible {
    let in_data = image.data.iter().flat_map(|data| data.pointers.iter().map(|(_, to)| to));
    for target in image.relocations.iter().map(|(_, to)| to).chain(in_data) {
        if let Referent::Code { slot, .. } = *target {
            marks[slot as usize].starts_function = true;
        }
    }
    let pointed_at = (0..).zip(marks.iter()).filter(|(_, mark)| mark.starts_function);
    image.labels.extend(pointed_at.map(|(slot, _)| slot))?;
    for (at, &slot) in image.slots.iter().enumerate() {
        let Ok(decoded) = isa::decode(slot) else { continue };
        marks[at].is_indirect_jump = decoded.form.meaning == Semantics::IndirectJump;
        let Some(target) = decoded.target(at) else { continue };
        let Some(target) = image.in_reach(at as u32, target) else { continue };
        let target = target as usize;
        if decoded.form.meaning != Semantics::CallLocal {
            marks[at.min(target) + 1].crossings += 1;
            marks[at.max(target) + 1].crossings -= 1;
        } else if image.relocations.get(&(at as u32)).is_none() {
            marks[target].starts_function = true;
        }
    }
    Ok(())
}
