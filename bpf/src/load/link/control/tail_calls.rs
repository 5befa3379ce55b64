//! Tail calls, by a trampoline, so that a chain of programs takes the stack of one.
//!
//! A helper chooses the target, which is counted and noted in a [`TailState`]. The program then returns, to a loop that calls
//! whichever is noted:
//!
//! ```text
//! call 12:  call choose             start:  clear the state          chain:  if none is noted, return r0
//!           if there is one,                call the entry                   clear the note
//!               note it                     if one is noted,                 call it, by a binary search
//!               exit                            call chain                   ja chain
//! ```
//!
//! No call is indirect, so the analysis knows each program's context. There is a chain for each context.
//!
//! In Linux a tail call from a subprogram replaces only that subprogram, whose caller gets the result. So a function
//! that the program itself may call does not return to a chain: it calls one, and returns what that gives.

use stillpoint_mem::{Fallible, Id, Vec, sort};

use super::Glue;
use super::sequence::*;
use crate::load::link::ImageLinker;
use crate::model::Condition::{Eq, Ge, Ne};
use crate::model::Operand::Imm;
use crate::model::Size::{B4, B8};
use crate::model::glue_helper::NESTING;
use crate::model::*;

/// The offsets in the data that the glue keeps for tail calls. All but the last have 32 bits.
struct TailState;

impl TailState {
    /// How many tail calls this run has made, and how many subprograms [wait](NESTING) for one.
    const COUNT: i16 = 0;
    /// One more than the position of the [program](Members::programs) that is to run next, or 0.
    const NEXT: i16 = 4;
    /// The index of the running entry's context.
    const CONTEXT: i16 = 8;
    /// Whether the last tail call from a subprogram succeeded.
    const HAS_RUN: i16 = 12;
    /// What the entry got in `r2`.
    const LENGTH: i16 = 16;
    const BYTES: u32 = 24;
}

pub struct TailCalls<'a> {
    state: DataId,
    choose: Inst,
    /// For each function, whether anything but the host and the chains may call it.
    is_subprogram: Vec<'a, bool>,
    /// By the context's index.
    chains: Vec<'a, FunctionId>,
    /// What a subprogram calls, once one does.
    nested: Option<FunctionId>,
}

impl<'a> TailCalls<'a> {
    /// Writes the chains, and has each entry start in glue. `targets` has the functions of the code's programs.
    #[inline(never)]
    pub fn new(
        linker: &mut ImageLinker<'_, '_, 'a>,
        targets: &[FunctionId],
        glue: &mut Glue<'a>,
    ) -> Result<Self, ErrorKind> {
        let (memory, code) = (linker.memory(), &mut *linker.code);
        let mut is_subprogram = Vec::new(memory);
        is_subprogram.extend(code.functions.values().iter().map(|it| it.address_taken))?;
        for inst in code.insts.values() {
            if let Inst::Call(Callee::Function(callee)) = inst {
                is_subprogram[callee.index()] = true;
            }
        }
        let own = *code.entries.allocator();
        let (name, contents) = (code.strings.add(b"of tail calls")?, InitialBytes::new(own));
        let (size, pointers) = (TailState::BYTES, Vec::new(own));
        let state =
            code.data.push(Data { name, size, align: 8, writable: true, contents, pointers })?;
        let (choose, chains) = (linker.glue_call(glue_helper::CHOOSE_PROGRAM)?, Vec::new(memory));
        let mut this = TailCalls { state, choose, is_subprogram, chains, nested: None };

        let mut by_context = Vec::new(memory);
        by_context.extend(linker.code.members.programs.all.iter().map(|it| it.class).zip(0..))?;
        sort(&mut by_context);
        for context in 0..linker.code.contexts.len() as u32 {
            let [start, end] =
                [context, context + 1].map(|it| by_context.partition_point(|of| of.0 < it));
            let has_length = linker.code.contexts[context as usize].size.is_none();
            let chain = this.chain(&by_context[start..end], targets, has_length)?;
            this.chains.push(linker.add_glue("bpf_tail_call", chain, glue)?)?;
        }
        for index in 0..linker.code.entries.len() {
            let start = this.start(linker.code, linker.code.entries[index])?;
            linker.code.entries[index].function = linker.add_glue("start", start, glue)?;
        }
        Ok(this)
    }

    fn sequence(&self) -> Sequence<'a> {
        Sequence::new(*self.chains.allocator())
    }

    fn address_of_state(&self, dst: Reg) -> [Inst; 2] {
        [Inst::Address { dst, of: Static::Data(self.state), offset: 0 }, Inst::Continuation]
    }

    /// Asks for the target of a tail call, which is 0 if there is none. The code leaves `r1` to `r5` zero.
    fn choose(&self, code: &mut Sequence) -> Fallible {
        code.add(&self.address_of_state(R4))?;
        code.add(&[load(B4, R5, R4, TailState::COUNT), load(B4, R4, R4, TailState::CONTEXT)])?;
        code.add(&[self.choose])
    }

    /// Adds to the count, in the `state` that a register points at. It overwrites `r5`.
    fn count(state: Reg, step: i32) -> [Inst; 3] {
        let back = store(B4, state, TailState::COUNT, Operand::Reg(R5));
        [load(B4, R5, state, TailState::COUNT), add(R5, step), back]
    }

    /// Notes and counts the target that is in `r0`.
    fn note(state: Reg) -> [Inst; 4] {
        let [read, step, write] = Self::count(state, 1);
        [read, step, write, store(B4, state, TailState::NEXT, Operand::Reg(R0))]
    }

    /// What the host calls in place of an entry. A run that faulted may have left anything in the state.
    fn start(&self, program: &Bytecode, entry: EntryPoint) -> Fallible<Sequence<'a>> {
        let (context, state, mut code) = (R6, R7, self.sequence());
        code.add(&self.address_of_state(state))?;
        for (field, value) in
            [(TailState::COUNT, 0), (TailState::NEXT, 0), (TailState::CONTEXT, entry.context)]
        {
            code.add(&[store(B4, state, field, Imm(value as i32))])?;
        }
        if program.contexts[entry.context].size.is_none() {
            code.add(&[store(B8, state, TailState::LENGTH, Operand::Reg(R2))])?;
        }
        code.add(&[copy(context, R1), call(entry.function), load(B4, R1, state, TailState::NEXT)])?;
        code.when(R1, Ne, 0, &[copy(R1, context), call(self.chains[entry.context])])?;
        code.add(&[Inst::Exit]).map(|()| code)
    }

    /// The loop for one context, whose `programs` are its index and their positions among the `targets`.
    fn chain(
        &self,
        programs: &[(u32, usize)],
        targets: &[FunctionId],
        has_length: bool,
    ) -> Fallible<Sequence<'a>> {
        let (context, state, next, mut code) = (R6, R7, R8, self.sequence());
        code.add(&[copy(context, R1)])?;
        code.add(&self.address_of_state(state))?;
        let again = code.here();
        code.add(&[load(B4, next, state, TailState::NEXT)])?;
        code.when(next, Eq, 0, &[Inst::Exit])?;
        code.add(&[store(B4, state, TailState::NEXT, Imm(0)), copy(R1, context)])?;
        code.add(&[if has_length { load(B8, R2, state, TailState::LENGTH) } else { set(R2, 0) }])?;

        // The search among n programs takes 3n - 1 instructions, which gives the place of its upper half.
        let mut parts = Vec::new(*self.chains.allocator());
        parts.push(programs)?;
        while let Some(part) = parts.pop() {
            match *part {
                [] => code.add(&[Inst::Exit])?,
                [(_, only)] => code.add(&[call(targets[only]), Inst::Jump { target: again }])?,
                _ => {
                    let (lower, upper) = part.split_at(part.len() / 2);
                    let target = Pc::new(code.here().index() + 3 * lower.len());
                    code.add(&[Inst::branch(next, Ge, upper[0].1 as i32 + 1, target)])?;
                    parts.extend([upper, lower])?;
                }
            }
        }
        Ok(code)
    }

    /// A tail call as a function, which notes in the state whether it has run a program.
    fn nested(&self) -> Fallible<Sequence<'a>> {
        let (context, state, has_run, running, mut code) = (R6, R7, R8, R9, self.sequence());
        code.add(&self.address_of_state(state))?;
        code.add(&[copy(context, R1)])?;
        code.add(&Self::count(state, NESTING as i32))?;
        self.choose(&mut code)?;
        code.add(&[copy(has_run, R0)])?;
        let [read, step, write] = Self::count(state, -(NESTING as i32));
        let leave = [
            read,
            step,
            write,
            store(B4, state, TailState::HAS_RUN, Operand::Reg(has_run)),
            Inst::Exit,
        ];
        code.when(has_run, Eq, 0, &leave)?;
        code.add(&Self::note(state))?;
        code.add(&[set(R5, 0), load(B4, running, state, TailState::CONTEXT)])?;
        for (index, &chain) in (0..).zip(&self.chains) {
            code.when(running, Eq, index, &[copy(R1, context), call(chain)])?;
        }
        code.add(&leave).map(|()| code)
    }

    /// What replaces the call at `pc`.
    #[inline(never)]
    pub fn site(
        &mut self,
        linker: &mut ImageLinker<'_, '_, 'a>,
        pc: Pc,
        glue: &mut Glue<'a>,
    ) -> Result<Sequence<'a>, ErrorKind> {
        // The glue has no instructions yet, so only the functions before it are in order.
        let functions = &linker.code.functions.values()[..self.is_subprogram.len()];
        let mut code = self.sequence();
        if self.is_subprogram[functions.partition_point(|function| function.end <= pc)] {
            let nested = match self.nested {
                Some(nested) => nested,
                None => {
                    *self.nested.insert(linker.add_glue("bpf_tail_call", self.nested()?, glue)?)
                }
            };
            code.add(&[call(nested)])?;
            code.add(&self.address_of_state(R1))?;
            code.add(&[load(B4, R1, R1, TailState::HAS_RUN)])?;
            code.when(R1, Ne, 0, &[Inst::Exit])?;
        } else {
            self.choose(&mut code)?;
            let ([address, rest], [read, step, write, note]) =
                (self.address_of_state(R1), Self::note(R1));
            code.when(R0, Ne, 0, &[address, rest, read, step, write, note, Inst::Exit])?;
        }
        Ok(code)
    }
}
