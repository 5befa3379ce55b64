//! Linux's control flow, as plain eBPF: tail calls, loops with a callback, and the legacy packet loads.
//!
//! The engines know none of it. Each such instruction is replaced by a short [`Sequence`], which may call *glue*:
//! a function that the linker writes. So all of it is analysed, inlined, checked and cancelled as the program's
//! own code is.
//!
//! | step | in |
//! | --- | --- |
//! | take in what program arrays and maps of maps hold | `members` |
//! | give a `callx` of such a helper a `call` of it | `routing` |
//! | replace the calls | `tail_calls`, `loops` |

mod loops;
mod members;
mod routing;
mod sequence;
mod tail_calls;

use stillpoint_mem::{Fallible, Id, IdVec, Memory, Vec};

use self::loops::Loops;
use self::sequence::*;
use self::tail_calls::TailCalls;
use super::{Definition, ImageLinker};
use crate::model::ErrorKind::Unsupported;
use crate::model::isa::{DecodedSlot, Semantics};
use crate::model::limits::MAX_INSTRUCTIONS;
use crate::model::*;

/// Each instruction that is to be replaced, in order, with what replaces it.
struct Edits<'a> {
    list: Vec<'a, (Pc, Sequence<'a>)>,
    /// The instructions that the program will have.
    total: u64,
}

impl<'a> Edits<'a> {
    fn of(code: &Bytecode<'a>) -> Self {
        Edits { list: Vec::new(*code.inserted.allocator()), total: code.insts.len() as u64 }
    }

    fn replace(&mut self, pc: Pc, sequence: Sequence<'a>) -> Result<(), ErrorKind> {
        self.total += u64::from(sequence.here().0 - 1);
        within(self.total, MAX_INSTRUCTIONS, "instructions after linking")?;
        Ok(self.list.push((pc, sequence))?)
    }
}

/// The glue that has an id, in the order of those, and is yet to be appended.
type Glue<'a> = Vec<'a, (FunctionId, Sequence<'a>)>;

impl<'a> ImageLinker<'_, '_, 'a> {
    #[inline(never)]
    pub(super) fn add_control(&mut self) -> Result<(), Error> {
        let targets = self.add_members()?;
        let edits = self.packet_load_edits()?;
        self.splice(&edits)?;
        let edits = self.routing_edits()?;
        self.splice(&edits)?;
        self.take_in()?;
        self.replace_intrinsics(targets)
    }

    fn memory(&self) -> Memory<'a> {
        *self.bodies.allocator()
    }

    /// A call of one of the helpers that are there for glue.
    fn glue_call(&self, name: &str) -> Result<Inst, ErrorKind> {
        let lacking =
            "a legacy packet load needs Linux's helpers: read the packet through a pointer";
        let helper = self.imports.helper_named(name).ok_or(Unsupported(lacking))?;
        Ok(Inst::Call(Callee::Helper(helper)))
    }

    /// Gives `body` an id. It is appended once the calls of it have been spliced in.
    fn add_glue(
        &mut self,
        name: &str,
        body: Sequence<'a>,
        glue: &mut Glue<'a>,
    ) -> Result<FunctionId, ErrorKind> {
        let name = self.code.strings.add(name.as_bytes())?;
        let id = self.add_function(name, Definition::Glue)?;
        glue.push((id, body))?;
        Ok(id)
    }

    #[inline(never)]
    fn replace_intrinsics(&mut self, targets: Vec<'a, FunctionId>) -> Result<(), Error> {
        let (memory, mut sites) = (self.memory(), Vec::new(self.memory()));
        for (pc, inst) in self.code.insts.values().iter().enumerate() {
            if let Inst::Call(Callee::Helper(helper)) = *inst
                && let Route::Intrinsic(intrinsic) = self.code.helpers[helper].route
            {
                sites.push((Pc::new(pc), intrinsic))?;
            }
        }
        if sites.is_empty() {
            return Ok(());
        }
        let (mut edits, mut glue) = (Edits::of(self.code), Glue::new(memory));
        let (mut loops, mut tail_calls) = (Loops::new(self)?, None);
        if sites.iter().any(|&(_, intrinsic)| intrinsic == Intrinsic::TailCall) {
            tail_calls = Some(TailCalls::new(self, &targets, &mut glue)?);
        }
        for &(pc, intrinsic) in &sites {
            let sequence = match (intrinsic, &mut tail_calls) {
                (Intrinsic::TailCall, Some(tail_calls)) => tail_calls.site(self, pc, &mut glue)?,
                _ => loops.site(self, pc, intrinsic, &mut glue)?,
            };
            edits.replace(pc, sequence)?;
        }
        self.splice(&edits)?;
        for (id, body) in &glue {
            self.code.functions[*id].start = self.next_pc();
            body.append_to(&mut self.code.insts)?;
            self.code.functions[*id].end = self.next_pc();
        }
        Ok(())
    }

    /// What stands for a legacy packet load until it is spliced.
    pub(super) fn packet_load(&mut self, load: &DecodedSlot) -> Result<Inst, ErrorKind> {
        let call = self.glue_call(glue_helper::LOAD_PACKET)?;
        self.packet_loads.push((self.next_pc(), *load))?;
        Ok(call)
    }

    /// As in Linux, a load that fails makes its function return 0.
    fn packet_load_edits(&self) -> Result<Edits<'a>, ErrorKind> {
        let mut edits = Edits::of(self.code);
        for &(pc, DecodedSlot { form, src, slot, .. }) in &self.packet_loads {
            let Semantics::PacketLoad { size, is_indexed } = form.meaning else { continue };
            let mut code = Sequence::new(self.memory());
            code.add(&[if is_indexed { copy(R2, src) } else { set(R2, 0) }, add(R2, slot.imm)])?;
            code.add(&[copy(R1, R6), set(R3, size.bytes() as i32), self.code.insts[pc]])?;
            code.when(R0, Condition::SLt, 0, &[set(R0, 0), Inst::Exit])?;
            edits.replace(pc, code)?;
        }
        Ok(edits)
    }

    /// Makes the edits, and moves all that refers to an instruction.
    #[inline(never)]
    fn splice(&mut self, Edits { list: edits, .. }: &Edits) -> Fallible {
        if edits.is_empty() {
            return Ok(());
        }
        let code = &mut *self.code;
        let memory = *code.inserted.allocator();
        let old = core::mem::replace(&mut code.insts, IdVec::new(memory));
        let inserted_before = core::mem::replace(&mut code.inserted, Vec::new(memory));
        // For each edit, how many more instructions it and the earlier ones make.
        let (mut growth, mut total) = (Vec::new(memory), 0);
        for (_, sequence) in edits {
            total += sequence.here().0 - 1;
            growth.push(total)?;
        }
        let moved = |pc: Pc| {
            let earlier = edits.partition_point(|(at, _)| *at < pc);
            Pc(pc.0 + growth[..earlier].last().unwrap_or(&0))
        };

        let mut pending = edits.iter().peekable();
        for (pc, &inst) in old.iter() {
            let first = code.insts.len();
            match pending.next_if(|(at, _)| *at == pc) {
                Some((_, sequence)) => sequence.append_to(&mut code.insts)?,
                None => code.insts.raw().push(retarget(inst, moved))?,
            }
            // The last stands for the instruction, so that all of them have its number.
            let end = code.insts.len() - usize::from(inserted_before.binary_search(&pc).is_err());
            code.inserted.extend((first..end).map(Pc::new))?;
        }
        for function in code.functions.values_mut() {
            (function.start, function.end) = (moved(function.start), moved(function.end));
        }
        let starts = code.lines.iter_mut().map(|(pc, _)| pc);
        starts.chain(self.budget_jumps.iter_mut()).for_each(|pc| *pc = moved(*pc));
        Ok(())
    }
}
