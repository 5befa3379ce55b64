//! Deoptimisation: from a compiled frame back to the interpreter's frames.
//!
//! That happens at a *side exit*, where a guard has failed and its instruction is yet to run. And it
//! happens when a call returns to a frame that was invalidated meanwhile. In both cases the deopt state is
//! the whole stack of values of the function and of those that are inlined into it. Stillpoint says where
//! each value is, and the state's id leads to a [`Snapshot`], which says what they mean.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::{iter, ptr};

use stillpoint_runtime::{Backtrace, Host, Registry, Results, Resumption, Thread, Trap};

use super::Code;
use crate::bytecode::FunctionId;
use crate::value::Value;
use crate::vm::Vm;

/// How compiled code holds a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// As the interpreter does, in a `ref`.
    Word,
    /// As an `f64`.
    Number,
    /// As an `i32` that is 0 or 1.
    Boolean,
}

/// An instruction in one of the frames that a compiled frame stands for.
#[derive(Clone, Copy)]
pub struct Place {
    pub function: FunctionId,
    pub pc: usize,
    /// Where that frame starts among the values.
    pub base: usize,
    /// The index of the call that it is inlined at.
    pub caller: Option<usize>,
}

pub struct Snapshot {
    /// An index into the places.
    pub place: usize,
    pub forms: Vec<Form>,
}

#[derive(Default)]
pub struct DeoptTables {
    /// The positions in the code's line table are indices into these.
    pub places: Vec<Place>,
    /// The ids of its deopt states are indices into these.
    pub snapshots: Vec<Snapshot>,
}

impl DeoptTables {
    /// A place and its callers. There are none at a position that is no index.
    fn chain(&self, place: usize) -> impl Iterator<Item = &Place> {
        iter::successors(self.places.get(place), |place| self.places.get(place.caller?))
    }
}

/// How many guards pass before the next one that is made to fail.
pub fn random_guard_count(random: &mut fastrand::Rng) -> u32 {
    let most = 1 << random.u32(1..8);
    random.u32(1..=most)
}

impl<'a> Vm<'a> {
    /// Pushes the values of the innermost compiled frame. Gives its code, and the place that it is at.
    ///
    /// # Safety
    /// As for [`finish_frame`](Self::finish_frame).
    unsafe fn unpack_frame(&self) -> (Rc<Code<'a>>, usize, Result<(), Trap>) {
        // SAFETY: the frames stay until that host function or `deoptimize` returns, and the stack is dropped before.
        let stack = unsafe { self.thread.stack() };
        let frame = stack.frames().next().expect("compiled code has called");
        let state = frame.deopt().next().expect("its call has deopt state");
        let code = self.jit.code.borrow()[&frame.code_id()].clone();
        let Snapshot { place, ref forms } = code.tables.snapshots[state.id() as usize];
        let pushed = self.reserve(forms.len() + 1).map(|()| {
            for (value, form) in state.values().zip(forms) {
                let stillpoint_runtime::Value::Bits(bits) = value else {
                    unreachable!("each value is a word, and the callee has kept it");
                };
                self.stack.push(match form {
                    Form::Word => Value(bits),
                    Form::Number => f64::from_bits(bits).into(),
                    Form::Boolean => (bits != 0).into(),
                });
            }
        });
        (code, place, pushed)
    }

    /// Finishes the innermost compiled frame in the interpreter, and gives what its function is to return.
    /// `result` is that of the call at which it was invalidated.
    ///
    /// # Safety
    /// The caller is a host function that this frame has called, or `deoptimize` for it.
    pub(super) unsafe fn finish_frame(&self, result: Option<Value>) -> Result<Value, Trap> {
        let origin = self.stack.len();
        // SAFETY: it is that same host function or `deoptimize` that is running.
        let (code, place, mut outcome) = unsafe { self.unpack_frame() };
        match result {
            Some(result) => outcome = outcome.map(|()| self.stack.push(result)),
            None => self.note_exit(&code),
        }
        // Each frame leaves its result on the stack of its caller, which then goes on after the call.
        let mut is_after = result.is_some();
        for &Place { function, pc, base, caller } in code.tables.chain(place) {
            let next = pc + usize::from(is_after);
            is_after = true;
            if outcome.is_err() {
                self.add_to_trace(function, pc);
            } else if caller.is_none() && code.start.head.is_some() {
                // The interpreter that entered the loop still waits. To start another on top of it would
                // take more stack with each exit.
                self.jit.resume_at.set(next);
                return Ok(Value::ABSENT);
            } else {
                outcome = self.interpret(function, origin + base, next);
            }
        }
        outcome.map(|()| self.stack.pop())
    }

    /// Code that has lost a bet is invalidated. If the guard was only made to fail, it mostly stays.
    fn note_exit(&self, code: &Code<'a>) {
        self.stats.borrow_mut().exits += 1;
        if self.jit.guards_left.get() == 0 {
            let mut random = self.jit.random.borrow_mut();
            self.jit.guards_left.set(random_guard_count(&mut random));
            if random.u32(..8) != 0 {
                return;
            }
        }
        self.invalidate_code(|other| ptr::eq(other, code));
    }
}

impl Host for Vm<'_> {
    fn registry(&self) -> Option<&Registry<'_>> {
        Some(self.jit.registry)
    }

    fn poll(&self, thread: &Thread) -> Result<(), Trap> {
        // SAFETY: the thread is at a poll, and the interpreter's values are on its stack.
        unsafe { (*self.heap.get()).poll(thread) }
    }

    fn trap(&self, _: &Trap, mut backtrace: Backtrace<'_>) {
        while !self.is_trace_full()
            && let Some(frame) = backtrace.next()
        {
            let tables = &self.jit.code.borrow()[&backtrace.code_id()].tables;
            let places = frame.position.into_iter().flat_map(|it| tables.chain(it as usize));
            places.for_each(|place| self.add_to_trace(place.function, place.pc));
        }
    }

    fn deoptimize(&self, _: &Thread, resumption: Resumption) -> Result<Results, Trap> {
        let Resumption::Returned(mut results) = resumption else {
            unreachable!("no call has an unwind edge");
        };
        self.stats.borrow_mut().invalidated_frames += 1;
        // SAFETY: the runtime calls this for the innermost frame.
        results.general[0] = unsafe { self.finish_frame(Some(Value(results.general[0]))) }?.0;
        Ok(results)
    }
}
