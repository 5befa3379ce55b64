//! Helpers that are called over the bridge, and so may allocate, hold objects and lend memory. A
//! function's argument types are its signature.

use core::ptr::{self, NonNull};

use super::MapId;
use crate::host::{Loan, Object, PacketRef, Ptr, Scope};
use crate::model::{
    CallbackArgument, FaultKind, HelperSignature, Parameter, Returns, Route, Trap, Value,
};

/// What a helper gets before its arguments.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call<'c, C = ()> {
    /// The instance's context.
    pub context: &'c mut C,
    /// The instance's memory.
    pub scope: Scope<'c>,
}

/// The argument of a helper that takes back what a helper [lent](Scope::lend) earlier in this call, as
/// `bpf_ringbuf_submit` does. The loan has ended by the time that the helper runs, so the program's
/// pointers into it are out of bounds. Anything but the start of such a loan is a `bad pointer`.
#[derive(Clone, Copy, Debug)]
pub struct EndedLoan(
    /// The memory that was lent.
    pub NonNull<[u8]>,
);

pub(super) mod sealed {
    use super::{Call, CallbackArgument, HelperSignature, Parameter, Returns, Scope, Trap, Value};

    pub trait Argument: Sized {
        const KIND: Parameter;
        const IS_CALLBACK: bool = false;
        const PASSED_AS: Option<usize> = None;
        fn from_value(value: Value, scope: &mut Scope) -> Result<Self, Trap>;
    }

    pub trait Return {
        const KIND: Returns;
        /// The arguments that it has for a callback, if it is a `Step`.
        const GIVES: Option<&'static [CallbackArgument]> = None;
        fn into_value(self, scope: &mut Scope) -> Result<Value, Trap>;
    }

    pub trait Callable<C, Arguments> {
        fn signature() -> Result<HelperSignature, &'static str>;
        fn invoke(&self, call: &mut Call<C>, arguments: &[Value; 5]) -> Result<Value, Trap>;
    }
}

/// A function or closure that can be a helper. It takes `&mut Call<C>` and up to five arguments.
///
/// | | types |
/// | --- | --- |
/// | an argument | `u64`, `i64`, `u32`, `i32`, `usize`, [`Ptr`], [`Object`], [`MapId`], [`PacketRef`], [`EndedLoan`], [`Callback`](crate::Callback), [`Passed`](crate::Passed) |
/// | the result | those numbers, `()`, [`Object`], `Option<`[`Loan`]`>`, [`Step`](crate::Step), or one of these in a `Result<_, `[`Trap`]`>` |
///
/// Take a `Ptr` where it will do: the compiler must assume the worst of all that an `Object` reaches.
pub trait HelperFunction<C, Arguments>: sealed::Callable<C, Arguments> + Send + Sync {}

impl<C, A, F: sealed::Callable<C, A> + Send + Sync> HelperFunction<C, A> for F {}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl sealed::Argument for $number {
            const KIND: Parameter = Parameter::Number;
            fn from_value(value: Value, _: &mut Scope) -> Result<Self, Trap> {
                Ok(value.bits as $number)
            }
        }

        impl sealed::Return for $number {
            const KIND: Returns = Returns::Number;
            fn into_value(self, _: &mut Scope) -> Result<Value, Trap> {
                Ok(Value::number(self as u64))
            }
        }
    )*};
}

numbers!(u64, i64, u32, i32, usize);

impl sealed::Argument for Ptr {
    const KIND: Parameter = Parameter::Pointer;
    fn from_value(value: Value, scope: &mut Scope) -> Result<Self, Trap> {
        Ok(scope.pointer(value))
    }
}

impl sealed::Argument for Object {
    const KIND: Parameter = Parameter::Object;
    fn from_value(value: Value, scope: &mut Scope) -> Result<Self, Trap> {
        Ok(scope.object(value))
    }
}

impl sealed::Argument for MapId {
    const KIND: Parameter = Parameter::Map;
    fn from_value(value: Value, scope: &mut Scope) -> Result<Self, Trap> {
        let code = scope.running()?.code;
        let index = code.map_numbered(value.bits).ok_or(FaultKind::of_stray_pointer(value.bits))?;
        Ok(MapId { index, definition: code.maps[index].1 })
    }
}

impl sealed::Argument for PacketRef {
    const KIND: Parameter = Parameter::Packet;
    fn from_value(value: Value, scope: &mut Scope) -> Result<Self, Trap> {
        scope.packet_of(value)
    }
}

impl sealed::Argument for EndedLoan {
    const KIND: Parameter = Parameter::EndedLoan;
    fn from_value(value: Value, scope: &mut Scope) -> Result<Self, Trap> {
        let (address, len) = scope.guest.end_loan(value)?;
        let start =
            NonNull::new(ptr::with_exposed_provenance_mut(address)).ok_or(FaultKind::BadPointer)?;
        Ok(EndedLoan(NonNull::slice_from_raw_parts(start, len as usize)))
    }
}

impl sealed::Return for () {
    const KIND: Returns = Returns::Number;
    fn into_value(self, _: &mut Scope) -> Result<Value, Trap> {
        Ok(Value::default())
    }
}

impl sealed::Return for Object {
    const KIND: Returns = Returns::Object;
    fn into_value(self, scope: &mut Scope) -> Result<Value, Trap> {
        scope.value(self)
    }
}

impl sealed::Return for Option<Loan> {
    const KIND: Returns = Returns::Loan;
    fn into_value(self, scope: &mut Scope) -> Result<Value, Trap> {
        self.map_or(Ok(Value::default()), |loan| scope.value(loan.pointer))
    }
}

impl<T: sealed::Return> sealed::Return for Result<T, Trap> {
    const KIND: Returns = T::KIND;
    const GIVES: Option<&'static [CallbackArgument]> = T::GIVES;
    fn into_value(self, scope: &mut Scope) -> Result<Value, Trap> {
        self?.into_value(scope)
    }
}

/// How to reach a helper, given whether each argument is a callback and where it is passed on, and what
/// its result `gives` to a callback.
fn route(
    roles: &[(bool, Option<usize>)],
    gives: Option<&[CallbackArgument]>,
) -> Result<Route, &'static str> {
    let mut callbacks = (0..).zip(roles).filter(|(_, role)| role.0).map(|(position, _)| position);
    let (position, mut given) = match (callbacks.next(), callbacks.next(), gives) {
        (None, _, None) if roles.iter().all(|role| role.1.is_none()) => return Ok(Route::Bridge),
        (Some(position), None, Some(given)) => (position, given.iter().copied()),
        _ => return Err("a helper that calls back takes one `Callback` and returns a `Step`"),
    };
    let mut arguments = [None; 5];
    for (from, to) in (0..).zip(roles).filter_map(|(from, role)| Some((from, role.1?))) {
        let free = arguments.get_mut(to).filter(|it| it.is_none());
        *free.ok_or("a callback has five arguments, and each comes from one place")? =
            Some(CallbackArgument::Passed(from));
    }
    arguments.iter_mut().filter(|it| it.is_none()).for_each(|it| *it = given.next());
    given.next().map_or(Ok(Route::Rounds { position, arguments }), |_| {
        Err("a callback has at most five arguments")
    })
}

macro_rules! functions {
    ($(($($type:ident $value:ident),*))*) => {$(
        impl<C, F, R, $($type),*> sealed::Callable<C, ($($type,)*)> for F
        where
            F: Fn(&mut Call<C>, $($type),*) -> R,
            R: sealed::Return,
            $($type: sealed::Argument,)*
        {
            fn signature() -> Result<HelperSignature, &'static str> {
                let route = route(&[$(($type::IS_CALLBACK, $type::PASSED_AS)),*], R::GIVES)?;
                Ok(HelperSignature::new(&[$($type::KIND),*], R::KIND, route))
            }

            fn invoke(&self, call: &mut Call<C>, &[$($value,)* ..]: &[Value; 5]) -> Result<Value, Trap> {
                $(let $value = $type::from_value($value, &mut call.scope)?;)*
                self(call, $($value),*).into_value(&mut call.scope)
            }
        }
    )*};
}

functions! {
    ()
    (A1 a1)
    (A1 a1, A2 a2)
    (A1 a1, A2 a2, A3 a3)
    (A1 a1, A2 a2, A3 a3, A4 a4)
    (A1 a1, A2 a2, A3 a3, A4 a4, A5 a5)
}
