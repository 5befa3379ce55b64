//! Helpers whose signatures are data, for a host that learns them only at run time, as a binding for
//! another language does. In Rust, [`Helpers::add`] and [`Helpers::add_direct`] are simpler: they read
//! the signature from the function's type.
//!
//! ```
//! use stillpoint_bpf::described::{Argument, HelperName, Outcome, Parameter, Returns, Signature};
//! # use stillpoint_bpf::*;
//! # use stillpoint_alloc::System;
//!
//! let signature =
//!     Signature { parameters: &[Parameter::Pointer], returns: Returns::Number, callback: None };
//! let mut helpers = Helpers::new(&System);
//! helpers.add_described(HelperName::Extern("first"), &signature, |call: &mut Call, arguments| {
//!     let &[Argument::Pointer(bytes)] = arguments else { unreachable!() };
//!     Ok(Outcome::Number(call.scope.bytes(bytes, 1)?[0].into()))
//! })?;
//! let program = Program::new(&Image::from_assembly("call first\nexit", &System)?, &helpers)?;
//! assert_eq!(Instance::new(&program, (), &Limits::new())?.run(&mut [7]), Ok(7));
//! # Ok::<(), Error>(())
//! ```

mod direct;

use direct::DescribedFunction;
pub use direct::DirectArguments;

use super::bridged::sealed::{Argument as _, Return as _};
use super::callback::{self, Given};
use super::{Call, Callback, DirectCall, EndedLoan, Helpers, MapId, erase, keep};
use crate::host::{Loan, Object, PacketRef, Ptr, Scope};
pub use crate::model::{CallbackArgument, Length, Parameter, Returns};
use crate::model::{Error, ErrorKind, FaultKind, HelperSignature, Route, Trap, Value};

/// How programs call a helper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HelperName<'n> {
    /// With `call` and this number.
    Number(u32),
    /// As this extern.
    Extern(&'n str),
}

/// The signature of a helper that is called over the bridge.
#[derive(Clone, Copy, Debug)]
pub struct Signature<'s> {
    /// At most five. `In`, `Out` and `Context` are only for direct helpers.
    pub parameters: &'s [Parameter],
    /// What it returns, which is a number if it calls back.
    pub returns: Returns,
    /// If it [calls back](Callback): the position of the function among its parameters, and where the
    /// function's arguments come from. That parameter, and each that is passed on, is a `Number`.
    pub callback: Option<(usize, &'s [CallbackArgument])>,
}

/// An argument, of the kind that its [`Parameter`] names.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is documented by its type")]
pub enum Argument {
    Number(u64),
    Pointer(Ptr),
    Object(Object),
    Map(MapId),
    Packet(PacketRef),
    EndedLoan(EndedLoan),
    Callback(Callback),
}

/// What a helper gives the program. One that its signature does not allow is the fault `bad pointer`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// Where a loan is expected this must be 0.
    Number(u64),
    /// For [`Returns::Object`].
    Object(Object),
    /// For [`Returns::Loan`].
    Loan(Loan),
    /// Call the callback with what [`Scope::give_number`] and [`Scope::give_loan`] were given, and then
    /// the helper again.
    CallBack {
        /// For the next round.
        cursor: u64,
    },
}

impl Scope<'_> {
    /// Chooses a number for the callback of a [described](crate::described) helper. The `index` counts only
    /// those of its arguments that are not passed on.
    pub fn give_number(&mut self, index: usize, number: u64) -> Result<(), Trap> {
        number.give(self, index)
    }

    /// The same for a loan. An argument that is given none is null.
    pub fn give_loan(&mut self, index: usize, loan: Loan) -> Result<(), Trap> {
        loan.give(self, index)
    }
}

impl Signature<'_> {
    #[inline(never)]
    fn resolve(&self) -> Result<HelperSignature, &'static str> {
        let Signature { parameters, returns, callback } = *self;
        if parameters.len() > 5 {
            return Err("a helper has at most five arguments");
        }
        let is_direct =
            |it| matches!(it, Parameter::In(_) | Parameter::Out(_) | Parameter::Context);
        if parameters.iter().copied().any(is_direct) {
            return Err("only a direct helper takes checked bytes or the context");
        }
        let mut signature = HelperSignature::new(parameters, returns, Route::Bridge);
        let Some((position, arguments)) = callback else { return Ok(signature) };
        let is_number = |at: usize| parameters.get(at) == Some(&Parameter::Number);
        let is_sound = |argument: &CallbackArgument| match *argument {
            CallbackArgument::Passed(from) => {
                usize::from(from) != position && is_number(from.into())
            }
            _ => true,
        };
        if arguments.len() > 5 {
            return Err("a callback has at most five arguments");
        } else if returns != Returns::Number {
            return Err("a helper that calls back returns a number");
        } else if !is_number(position) || !arguments.iter().all(is_sound) {
            return Err("a helper takes its callback, and what it passes on to that, as numbers");
        }
        // The loop around the helper puts a pointer to its round there.
        signature.parameters[position] = Some(Parameter::Pointer);
        let arguments = core::array::from_fn(|index| arguments.get(index).copied());
        Ok(HelperSignature {
            route: Route::Rounds { position: position as u8, arguments },
            ..signature
        })
    }
}

impl<'a, C: 'a> Helpers<'a, C> {
    /// As [`add`](Self::add), for a function whose signature is [data](crate::described). It gets one
    /// argument for each parameter.
    pub fn add_described<F>(
        &mut self,
        name: HelperName,
        signature: &Signature,
        function: F,
    ) -> Result<(), Error>
    where
        F: Fn(&mut Call<C>, &[Argument]) -> Result<Outcome, Trap> + Send + Sync + 'a,
    {
        let signature = signature.resolve().map_err(|mistake| name.refuse(mistake))?;
        let serve = move |call: &mut Call<C>, values: &[Value; 5]| {
            let (mut arguments, mut count) = ([Argument::Number(0); 5], 0);
            while let Some(&Some(parameter)) = signature.parameters.get(count) {
                let is_callback = signature.callback_position() == Some(count);
                let (value, scope) = (values[count], &mut call.scope);
                convert(parameter, is_callback, value, scope, &mut arguments[count])?;
                count += 1;
            }
            deliver(function(call, &arguments[..count])?, &signature, &mut call.scope)
        };
        let (number, name) = name.parts();
        self.register(number, name, &signature, erase(serve, self.memory())?)
    }

    /// As [`add_direct`](Self::add_direct), for a function whose parameters are [data](crate::described).
    pub fn add_direct_described<F>(
        &mut self,
        name: HelperName,
        parameters: &[Parameter],
        function: F,
    ) -> Result<(), Error>
    where
        F: Fn(&mut DirectCall<C>, &DirectArguments) -> Result<u64, Trap> + Send + Sync + 'a,
    {
        use Parameter::{Context, In, Map, Number, Out};
        if parameters.len() > 5 {
            return Err(name.refuse("a helper has at most five arguments"));
        } else if !parameters.iter().all(|it| matches!(it, Number | In(_) | Out(_) | Map | Context))
        {
            return Err(
                name.refuse("a direct helper takes only numbers, bytes, a map and the context")
            );
        }
        let (signature, function) = DescribedFunction::new::<C>(parameters, function);
        let (number, name) = name.parts();
        self.register(number, name, &signature, keep(function, self.memory())?)
    }
}

impl<'n> HelperName<'n> {
    fn parts(self) -> (Option<u32>, &'n str) {
        match self {
            HelperName::Number(number) => (Some(number), ""),
            HelperName::Extern(name) => (None, name),
        }
    }

    fn refuse(self, mistake: &'static str) -> Error {
        ErrorKind::Unsupported(mistake).about(self.parts().1)
    }
}

/// Sets `argument` to `value`, as its `parameter` says.
#[inline(never)]
fn convert(
    parameter: Parameter,
    is_callback: bool,
    value: Value,
    scope: &mut Scope,
    argument: &mut Argument,
) -> Result<(), Trap> {
    *argument = match parameter {
        _ if is_callback => {
            // An earlier round may have left a loan that its callback never got.
            scope.running()?.round_loans.fill(None);
            Argument::Callback(Callback::from_value(value, scope)?)
        }
        Parameter::Pointer => Argument::Pointer(Ptr::from_value(value, scope)?),
        Parameter::Object => Argument::Object(Object::from_value(value, scope)?),
        Parameter::Map => Argument::Map(MapId::from_value(value, scope)?),
        Parameter::Packet => Argument::Packet(PacketRef::from_value(value, scope)?),
        Parameter::EndedLoan => Argument::EndedLoan(EndedLoan::from_value(value, scope)?),
        _ => Argument::Number(value.bits),
    };
    Ok(())
}

/// The analysis believes the signature, so nothing else may reach the program.
#[inline(never)]
fn deliver(
    outcome: Outcome,
    signature: &HelperSignature,
    scope: &mut Scope,
) -> Result<Value, Trap> {
    let calls_back = signature.callback_position().is_some();
    match (outcome, signature.returns) {
        (Outcome::CallBack { cursor }, _) if calls_back => callback::go_on(scope, cursor),
        (Outcome::Number(bits), _) if calls_back => callback::finish(scope, bits),
        (Outcome::Number(bits @ 0), _)
        | (Outcome::Number(bits), Returns::Number | Returns::Object) => Ok(Value::number(bits)),
        (Outcome::Object(object), Returns::Object) => object.into_value(scope),
        (Outcome::Loan(loan), Returns::Loan) => Some(loan).into_value(scope),
        _ => Err(FaultKind::BadPointer.into()),
    }
}
