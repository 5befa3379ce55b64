//! Divides an image's slots into functions.
//!
//! It needs the slots, sections, symbols and relocations. A function starts at a section, at a
//! function's symbol, and wherever something calls or points. A label starts one too if it stands
//! *apart*: it follows an `exit` or a jump, and no jump crosses it. So assembly needs no directive
//! for its entries.
//!
//! Within the size that an object gives a function, another starts only where it stands apart. So
//! the address of a C label cuts nothing in two. A `gotox` crosses all the rest of such a function.

use stillpoint_mem::{Fallible, Vec, sort};

use super::{Image, ImageFunction, Linkage, Referent};
use crate::model::isa::{DecodedSlot, InstSlot, Semantics};
use crate::model::{Text, isa};

#[derive(Clone, Copy, Default)]
struct Mark {
    /// Whether a section starts here, or any of the next four is set. Few slots have anything to note.
    is_noted: bool,
    name: Text,
    starts_function: bool,
    is_indirect_jump: bool,
    /// Where the longest function that a symbol starts here ends.
    declared_end: u32,
    /// The jumps that cross the boundary before this slot, less those that cross the one before.
    crossings: i32,
}

/// The mark of `slot`, for something to be noted in it.
fn note(marks: &mut [Mark], slot: usize) -> &mut Mark {
    let mark = &mut marks[slot];
    mark.is_noted = true;
    mark
}

/// The instruction in `slot`, if it is a valid jump, call or `exit`.
#[inline]
fn control(slot: InstSlot) -> Option<DecodedSlot> {
    slot.is_control().then(|| isa::decode(slot).ok()).flatten()
}

#[inline(never)]
pub fn find(image: &mut Image) -> Fallible {
    let mut marks = Vec::filled(image.slots.len() + 1, Mark::default(), image.memory())?;
    mark_references(image, &mut marks)?;
    for symbol in image.symbols.iter().rev() {
        let Some(mark) = marks.get_mut(symbol.slot as usize) else { continue };
        (mark.is_noted, mark.name) = (true, symbol.name);
        mark.starts_function |= symbol.role != Linkage::Label;
        mark.declared_end = mark.declared_end.max(symbol.end);
    }
    for section in &image.sections {
        note(&mut marks, section.start as usize);
    }

    let (mut crossings, mut section, mut declared_end) = (0, 0, 0);
    // The declared end of the last function with a `gotox`.
    let mut crossed_until = 0;
    for (at, mark) in (0..image.slots.len() as u32).zip(marks.iter()) {
        crossings += mark.crossings;
        if !mark.is_noted && at != declared_end {
            continue;
        }
        while image.sections.get(section + 1).is_some_and(|next| next.start <= at) {
            section += 1;
        }
        let section = image.sections[section];
        let is_apart =
            || crossings == 0 && at >= crossed_until && ends_flow(image.slots[at as usize - 1]);
        let is_marked = mark.starts_function || mark.name != Text::default() || at == declared_end;
        let starts = at == section.start
            || mark.starts_function && at >= declared_end
            || is_marked && is_apart();
        declared_end = declared_end.max(mark.declared_end);
        if mark.is_indirect_jump {
            crossed_until = declared_end;
        }
        if starts {
            if let Some(before) = image.functions.last_mut() {
                before.end = at;
            }
            // Only one of a known size may lack its `exit`. Another may be meant to run on.
            let (name, end, needs_exit) = (mark.name, image.slots.len() as u32, at < declared_end);
            image.functions.push(ImageFunction { name, start: at, end, section, needs_exit })?;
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

fn ends_flow(slot: InstSlot) -> bool {
    control(slot).is_some_and(|it| it.ends_flow())
}

/// Whether control can fall or jump to just after the last slot.
fn reaches_its_end(function: &[InstSlot]) -> bool {
    let jumps_there = |(at, &slot): (usize, &InstSlot)| {
        // A look at the two fields that a distance can be in spares decoding nearly all slots.
        let distance = (function.len() - at - 1) as i64;
        (i64::from(slot.offset) == distance || i64::from(slot.imm) == distance)
            && control(slot).is_some_and(|jump| {
                jump.form.meaning != Semantics::CallLocal
                    && jump.target(at) == Some(function.len() as i64)
            })
    };
    function.last().is_some_and(|&last| !ends_flow(last))
        || function.iter().enumerate().any(jumps_there)
}

/// Linking reports what is invalid, and only if it is reachable, so here it is passed over.
fn mark_references(image: &mut Image, marks: &mut [Mark]) -> Fallible {
    let mut point_at = |target: &Referent| match *target {
        Referent::Code { slot, .. } if !marks[slot as usize].starts_function => {
            note(marks, slot as usize).starts_function = true;
            image.labels.push(slot)
        }
        _ => Ok(()),
    };
    image.relocations.values().iter().try_for_each(&mut point_at)?;
    for data in &image.data {
        data.pointers.iter().try_for_each(|(_, target)| point_at(target))?;
    }
    sort(&mut image.labels);
    for (at, &slot) in image.slots.iter().enumerate() {
        let Some(decoded) = control(slot) else { continue };
        let target = decoded.target(at).and_then(|target| image.in_reach(at as u32, target));
        match (decoded.form.meaning, target.map(|target| target as usize)) {
            (Semantics::IndirectJump, _) => note(marks, at).is_indirect_jump = true,
            (Semantics::CallLocal, Some(target)) if image.relocations.get(at as u32).is_none() => {
                note(marks, target).starts_function = true;
            }
            (Semantics::CallLocal, _) | (_, None) => {}
            (_, Some(target)) => {
                marks[at.min(target) + 1].crossings += 1;
                marks[at.max(target) + 1].crossings -= 1;
            }
        }
    }
    Ok(())
}
