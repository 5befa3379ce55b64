//! What a compile does, for a host that wants to look.

use core::fmt;

use stillpoint_codegen::ir::Module;
use stillpoint_mem::{Allocator, Id, Memory, Shared, Unique};

use super::CompileOptions;
use crate::abi::SegmentLayout;
use crate::host::{Location, Program, explain};
use crate::lower::Lowered;
use crate::model::{Bytecode, Error, FunctionId, Origin, Pc};

/// A program after analysis, as IR, with what the analysis decided. [`Program::lower`] makes one.
///
/// ```
/// use stillpoint_alloc::System;
/// use stillpoint_bpf::{CompileOptions, Helpers, Image, Program};
///
/// let image = Image::from_assembly("ldxb %r0, [%r1+9]\nexit", &System)?;
/// let program = Program::new(&image, &Helpers::<()>::new(&System))?;
/// assert_eq!(program.lower(&CompileOptions::new())?.checks(), 1);
/// # Ok::<(), stillpoint_bpf::Error>(())
/// ```
pub struct Lowering<'a> {
    code: Shared<'a, Bytecode<'a>>,
    lowered: Unique<'a, Lowered<'a>>,
}

/// How the objects from one allocation site keep their words.
///
/// It prints as a list of `number`, `reference` and `pair`, with `*` and a count for a run, and
/// with the part that repeats to the object's end in brackets: `reference,number*3` or `[pair]`.
#[derive(Clone, Copy, Debug)]
pub struct SiteLayout<'l> {
    segment: &'l SegmentLayout,
}

/// For tools that show a compile, or that name the places in its code.
impl<'a, C> Program<'a, C> {
    /// Analyses the program and turns it into IR, as the first half of a compile does.
    pub fn lower(&self, options: &CompileOptions) -> Result<Lowering<'a>, Error> {
        let lowered = options.lower(options.variant(false), &self.code, self.code.memory())?;
        Ok(Lowering { code: self.code.clone(), lowered })
    }

    /// As [`lower`](Self::lower), with memory from `allocator`, by which a host can limit it.
    pub fn lower_in<'w>(
        &'w self,
        options: &CompileOptions,
        allocator: &'w (impl Allocator + Sync),
    ) -> Result<Lowering<'w>, Error> {
        let lowered = options.lower(options.variant(false), &self.code, Memory::new(allocator))?;
        Ok(Lowering { code: self.code.clone(), lowered })
    }

    /// Where in the program a source place of the IR or of the line table is.
    pub fn locate(&self, place: u32) -> Option<Location<'_>> {
        explain::locate(&self.code, Pc::new(place as usize))
    }

    /// The name of the program's function that has `index` in the IR and in the line table.
    pub fn function_name(&self, index: u32) -> Option<&str> {
        let function = self.code.functions.get(FunctionId::new(index as usize))?;
        Some(self.code.text(function.name)).filter(|name| !name.is_empty())
    }

    /// The names of all its functions, by that index. Those of the linker's own are empty.
    pub fn function_names(&self) -> impl Iterator<Item = &str> {
        self.code.functions.values().iter().map(|function| self.code.text(function.name))
    }

    /// The index of the function at which each of its [entries](Self::entries) starts. For C's `main` that is
    /// one of the linker's own.
    pub fn entry_functions(&self) -> impl Iterator<Item = u32> {
        self.code.entries.iter().map(|entry| entry.function.index() as u32)
    }

    /// The stack maps and the line table of [`Self::machine_code`], if the program is compiled.
    pub fn tables(&self) -> Option<(&[u8], &[u8])> {
        self.compiled.as_ref().map(|compiled| (&*compiled.maps, &*compiled.lines))
    }
}

impl<'a> Lowering<'a> {
    /// The IR, for a host that prints it or runs the code generator itself. The source place of an
    /// instruction is its position in the linked program, which [`Program::locate`] explains.
    pub fn module_mut(&mut self) -> &mut Module<'a> {
        &mut self.lowered.module
    }

    /// The memory checks that the analysis left in. Later passes may remove more.
    pub fn checks(&self) -> usize {
        self.lowered.checks
    }

    /// Whether the analysis finished within its budget. If not, every word is a pair.
    pub fn is_analysed(&self) -> bool {
        self.lowered.analysed
    }

    /// Whether running the program can take memory for a heap.
    pub fn needs_heap(&self) -> bool {
        self.lowered.plan.uses_heap
    }

    /// Each allocation site, in the order of the program's functions.
    pub fn sites(&self) -> impl Iterator<Item = (Location<'_>, SiteLayout<'_>)> {
        let plan = &self.lowered.plan;
        plan.objects.iter().filter_map(move |(id, object)| {
            let Origin::Allocation(pc) = object.origin else { return None };
            explain::locate(&self.code, pc)
                .zip(Some(SiteLayout { segment: plan.segments(id).first()? }))
        })
    }
}

impl fmt::Debug for Lowering<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lowering").field("checks", &self.checks()).finish_non_exhaustive()
    }
}

impl SiteLayout<'_> {
    fn kind(&self, cell: u32) -> &'static str {
        match (self.segment.references >> cell & 1, self.segment.pairs >> cell & 1) {
            (1, _) => "reference",
            (_, 1) => "pair",
            _ => "number",
        }
    }

    fn write_cells(&self, f: &mut fmt::Formatter<'_>, first: u32, end: u32) -> fmt::Result {
        let mut start = first;
        while start < end {
            let next =
                (start..end).find(|&cell| self.kind(cell) != self.kind(start)).unwrap_or(end);
            write!(f, "{}{}", if start == first { "" } else { "," }, self.kind(start))?;
            if next - start > 1 {
                write!(f, "*{}", next - start)?;
            }
            start = next;
        }
        Ok(())
    }
}

impl fmt::Display for SiteLayout<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &SegmentLayout { head, period, .. } = self.segment;
        let (mut head, cells) = (u32::from(head), u32::from(head + period));
        if head == cells {
            return if cells == 0 { f.write_str("empty") } else { self.write_cells(f, 0, cells) };
        }
        let repeats = head;
        // The end of a head that is like a period of one word says nothing.
        while cells - repeats == 1 && head > 0 && self.kind(head - 1) == self.kind(repeats) {
            head -= 1;
        }
        self.write_cells(f, 0, head)?;
        f.write_str(if head == 0 { "[" } else { ",[" })?;
        self.write_cells(f, repeats, cells)?;
        f.write_str("]")
    }
}
