//! Helpers that call a function of the program.
//!
//! Such a helper never waits for its callback. It is called once for each round, and says whether to
//! call the callback and with what. The loop is eBPF that the linker writes, so it is compiled, checked
//! and cancelled as the rest is, and no frame of the host's is ever under one of the program's.

use super::bridged::sealed::{Argument, Return};
use crate::host::{Loan, Ptr, Scope};
use crate::model::{CallbackArgument, FaultKind, Parameter, Returns, Round, Trap, Value};

/// The argument of a helper that is the function to call back. It says how far the helper has come.
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::System;
/// let mut helpers = Helpers::new(&System);
/// // Linux's `bpf_loop(count, callback, data, flags)`, which calls `callback(index, data)`.
/// helpers.add(181, |_: &mut Call, count: u32, round: Callback, _: Passed<1>, _flags: u64| {
///     match round.cursor {
///         done if done == count.into() || round.result.is_some_and(|it| it != 0) => Step::Return(done),
///         index => Step::Call { cursor: index + 1, arguments: (index,) },
///     }
/// })?;
/// let source = "mov r1, 100\nlddw r2, is_seven\ncall 181\nexit
///               is_seven: mov r0, 1\njeq r1, 7, +1\nmov r0, 0\nexit";
/// let program = Program::new(&Image::from_assembly(source, &System)?, &helpers)?;
/// assert_eq!(Instance::new(&program, (), &Limits::new())?.run(&mut []), Ok(8));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Callback {
    /// What the helper's last [`Step::Call`] said, or 0 in the first round.
    pub cursor: u64,
    /// What the callback returned, from the second round on.
    pub result: Option<u64>,
}

/// An argument that the helper does not look at. The callback gets it as its argument number `AS`,
/// counted from 0.
#[derive(Clone, Copy, Debug)]
pub struct Passed<const AS: usize>;

/// What a helper with a [`Callback`] returns in each round.
#[derive(Clone, Copy, Debug)]
pub enum Step<A> {
    /// Call the callback, and then the helper again.
    Call {
        /// For the next round.
        cursor: u64,
        /// A tuple of `u64` and [`Loan`], for the callback's arguments that are not [`Passed`], in order.
        arguments: A,
    },
    /// Return this to the program.
    Return(u64),
}

fn word(scope: &mut Scope, round: Ptr, offset: i16) -> Result<u64, Trap> {
    let bytes = scope.bytes(round.skip(offset as u64), 8)?;
    Ok(bytes.first_chunk().map_or(0, |&word| u64::from_le_bytes(word)))
}

fn set_word(scope: &mut Scope, offset: i16, bits: u64) -> Result<(), Trap> {
    let round = scope.running()?.round.ok_or(FaultKind::BadPointer)?;
    scope.bytes_mut(round.skip(offset as u64), 8)?.copy_from_slice(&bits.to_le_bytes());
    Ok(())
}

/// Ends a round after which the loop calls the callback.
pub(super) fn go_on(scope: &mut Scope, cursor: u64) -> Result<Value, Trap> {
    set_word(scope, Round::CALLS, 1)?;
    set_word(scope, Round::CURSOR, cursor).map(|()| Value::default())
}

/// Ends the last round.
pub(super) fn finish(scope: &mut Scope, result: u64) -> Result<Value, Trap> {
    set_word(scope, Round::CALLS, 0).map(|()| Value::number(result))
}

impl Argument for Callback {
    const KIND: Parameter = Parameter::Pointer;
    const IS_CALLBACK: bool = true;
    fn from_value(value: Value, scope: &mut Scope) -> Result<Self, Trap> {
        let round = scope.pointer(value);
        scope.running()?.round = Some(round);
        let (has_called, result) =
            (word(scope, round, Round::CALLS)? != 0, word(scope, round, Round::RESULT)?);
        Ok(Callback {
            cursor: word(scope, round, Round::CURSOR)?,
            result: has_called.then_some(result),
        })
    }
}

impl<const AS: usize> Argument for Passed<AS> {
    const KIND: Parameter = Parameter::Number;
    const PASSED_AS: Option<usize> = Some(AS);
    fn from_value(_: Value, _: &mut Scope) -> Result<Self, Trap> {
        Ok(Passed)
    }
}

/// An element of [`Step::Call`]'s tuple.
pub trait Given {
    const KIND: CallbackArgument;
    fn give(self, scope: &mut Scope, index: usize) -> Result<(), Trap>;
}

impl Given for u64 {
    const KIND: CallbackArgument = CallbackArgument::Number;
    fn give(self, scope: &mut Scope, index: usize) -> Result<(), Trap> {
        let index = Some(index).filter(|&it| it < 5).ok_or(FaultKind::BadPointer)?;
        set_word(scope, Round::NUMBERS + 8 * index as i16, self)
    }
}

impl Given for Loan {
    const KIND: CallbackArgument = CallbackArgument::Loan;
    fn give(self, scope: &mut Scope, index: usize) -> Result<(), Trap> {
        scope.value(self.pointer)?;
        *scope.running()?.round_loans.get_mut(index).ok_or(FaultKind::BadPointer)? =
            Some(self.memory);
        Ok(())
    }
}

macro_rules! steps {
    ($(($($type:ident $index:tt),*))*) => {$(
        impl<$($type: Given),*> Return for Step<($($type,)*)> {
            const KIND: Returns = Returns::Number;
            const GIVES: Option<&'static [CallbackArgument]> = Some(&[$($type::KIND),*]);
            fn into_value(self, scope: &mut Scope) -> Result<Value, Trap> {
                match self {
                    Step::Return(bits) => finish(scope, bits),
                    Step::Call { cursor, arguments: _arguments } => {
                        $(_arguments.$index.give(scope, $index)?;)*
                        go_on(scope, cursor)
                    }
                }
            }
        }
    )*};
}

steps! {
    ()
    (A1 0)
    (A1 0, A2 1)
    (A1 0, A2 1, A3 2)
    (A1 0, A2 1, A3 2, A4 3)
    (A1 0, A2 1, A3 2, A4 3, A5 4)
}
