//! The functions that a host offers to its programs.

use core::fmt;

use stillpoint_mem::{Allocator, Id, Memory, Shared, Vec};

use super::{Loan, Object, Ptr, Scope};
use crate::load::link::Externs;
use crate::model::{Error, HelperId, HelperSignature, MapType, Parameter, Returns, Trap, Value};

/// What a helper gets before its arguments.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call<'c, C = ()> {
    /// The instance's context.
    pub context: &'c mut C,
    /// The instance's memory.
    pub scope: Scope<'c>,
}

mod sealed {
    use super::{Call, HelperSignature, Parameter, Returns, Scope, Trap, Value};

    pub trait Argument {
        const KIND: Parameter;
        fn from_value(value: Value, scope: &Scope) -> Self;
    }

    pub trait Return {
        const KIND: Returns;
        fn into_value(self, scope: &Scope) -> Result<Value, Trap>;
    }

    pub trait Callable<C, Arguments> {
        fn signature() -> HelperSignature;
        fn invoke(&self, call: &mut Call<C>, arguments: &[Value; 5]) -> Result<Value, Trap>;
    }
}

/// A function or closure that can be a helper. It takes `&mut Call<C>` and up to five arguments.
///
/// | | types |
/// | --- | --- |
/// | an argument | `u64`, `i64`, `u32`, `i32`, `usize`, [`Ptr`], [`Object`] |
/// | the result | those numbers, `()`, [`Object`], `Option<`[`Loan`]`>`, or one of these in a `Result<_, `[`Trap`]`>` |
///
/// Take a `Ptr` where it will do: the compiler must assume the worst of all that an `Object` reaches.
pub trait HelperFunction<C, Arguments>: sealed::Callable<C, Arguments> + Send + Sync {}

impl<C, A, F: sealed::Callable<C, A> + Send + Sync> HelperFunction<C, A> for F {}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl sealed::Argument for $number {
            const KIND: Parameter = Parameter::Number;
            fn from_value(value: Value, _: &Scope) -> Self {
                value.bits as $number
            }
        }

        impl sealed::Return for $number {
            const KIND: Returns = Returns::Number;
            fn into_value(self, _: &Scope) -> Result<Value, Trap> {
                Ok(Value::number(self as u64))
            }
        }
    )*};
}

numbers!(u64, i64, u32, i32, usize);

impl sealed::Argument for Ptr {
    const KIND: Parameter = Parameter::Pointer;
    fn from_value(value: Value, scope: &Scope) -> Self {
        scope.pointer(value)
    }
}

impl sealed::Argument for Object {
    const KIND: Parameter = Parameter::Object;
    fn from_value(value: Value, scope: &Scope) -> Self {
        scope.object(value)
    }
}

impl sealed::Return for () {
    const KIND: Returns = Returns::Number;
    fn into_value(self, _: &Scope) -> Result<Value, Trap> {
        Ok(Value::default())
    }
}

impl sealed::Return for Object {
    const KIND: Returns = Returns::Object;
    fn into_value(self, scope: &Scope) -> Result<Value, Trap> {
        scope.value(self)
    }
}

impl sealed::Return for Option<Loan> {
    const KIND: Returns = Returns::Loan;
    fn into_value(self, scope: &Scope) -> Result<Value, Trap> {
        self.map_or(Ok(Value::default()), |loan| scope.value(loan.0))
    }
}

impl<T: sealed::Return> sealed::Return for Result<T, Trap> {
    const KIND: Returns = T::KIND;
    fn into_value(self, scope: &Scope) -> Result<Value, Trap> {
        self?.into_value(scope)
    }
}

macro_rules! functions {
    ($(($($type:ident $value:ident),*))*) => {$(
        impl<C, F, R, $($type),*> sealed::Callable<C, ($($type,)*)> for F
        where
            F: Fn(&mut Call<C>, $($type),*) -> R,
            R: sealed::Return,
            $($type: sealed::Argument,)*
        {
            fn signature() -> HelperSignature {
                HelperSignature::new(None, &[$($type::KIND),*], R::KIND)
            }

            fn invoke(&self, call: &mut Call<C>, &[$($value,)* ..]: &[Value; 5]) -> Result<Value, Trap> {
                $(let $value = $type::from_value($value, &call.scope);)*
                self(call, $($value),*).into_value(&call.scope)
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

type Erased<'a, C> = dyn Fn(&mut Call<C>, &[Value; 5]) -> Result<Value, Trap> + Send + Sync + 'a;

pub(crate) type Implementation<'a, C> = Shared<'a, Erased<'a, C>>;

pub(crate) struct Registered<'a, C> {
    pub signature: HelperSignature,
    name: Vec<'a, u8>,
    pub implementation: Implementation<'a, C>,
}

/// The functions that programs may call. `C` is the context that each instance has for them.
///
/// ```
/// # use stillpoint_bpf::*;
/// # use stillpoint_alloc::System;
/// let mut helpers = Helpers::<u64>::new(&System);
/// helpers.add_named("sum", |call: &mut Call<u64>, bytes: Ptr, len: u64| -> Result<u64, Trap> {
///     *call.context += 1;
///     Ok(call.scope.bytes(bytes, len)?.iter().map(|&byte| u64::from(byte)).sum())
/// })?;
/// let program = Program::new(&Image::from_assembly("call sum\nexit", &System)?, &helpers)?;
/// let mut instance = Instance::new(&program, 0, &Limits::new())?;
/// assert_eq!(instance.run(&mut [1, 2, 3]), Ok(6));
/// assert_eq!(*instance.context(), 1);
/// # Ok::<(), Error>(())
/// ```
pub struct Helpers<'a, C = ()> {
    pub(crate) registered: Vec<'a, Registered<'a, C>>,
    map_types: Vec<'a, MapType>,
}

impl<'a, C: 'a> Helpers<'a, C> {
    /// No helpers, except that a program with maps gets 1 to 3 unless the host has its own.
    /// Programs that are linked with these, and their instances, take memory from `allocator`.
    pub fn new(allocator: &'a (impl Allocator + Sync)) -> Self {
        let memory = Memory::new(allocator);
        Helpers { registered: Vec::new(memory), map_types: Vec::new(memory) }
    }

    /// Makes `function` what `call number` runs, in place of any that had this number.
    pub fn add<A>(
        &mut self,
        number: u32,
        function: impl HelperFunction<C, A> + 'a,
    ) -> Result<(), Error> {
        self.register(Some(number), "", function)
    }

    /// Makes `function` the extern `name`, in place of any that had this name.
    pub fn add_named<A>(
        &mut self,
        name: &str,
        function: impl HelperFunction<C, A> + 'a,
    ) -> Result<(), Error> {
        self.register(None, name, function)
    }

    /// Lets programs use maps of a type that is not built in. Each such map is empty and refuses
    /// updates until [`Instance::plug_map`](crate::Instance::plug_map) supplies it.
    pub fn accept_map_type(&mut self, kind: MapType) -> Result<(), Error> {
        Ok(self.map_types.push(kind)?)
    }

    fn register<A, F: HelperFunction<C, A> + 'a>(
        &mut self,
        number: Option<u32>,
        name: &str,
        function: F,
    ) -> Result<(), Error> {
        let memory = self.memory();
        let erased = erase(move |call, arguments| function.invoke(call, arguments), memory)?;
        let signature = HelperSignature { number, ..F::signature() };
        let name = Vec::from_slice(name.as_bytes(), memory)?;
        self.registered.reserve(1)?;
        self.registered.retain(|old| old.signature.number != number || *old.name != *name);
        Ok(self.registered.push(Registered { signature, name, implementation: erased })?)
    }

    pub(crate) fn memory(&self) -> Memory<'a> {
        *self.registered.allocator()
    }
}

fn erase<'a, C>(
    function: impl Fn(&mut Call<C>, &[Value; 5]) -> Result<Value, Trap> + Send + Sync + 'a,
    memory: Memory<'a>,
) -> Result<Implementation<'a, C>, Error> {
    Ok(Shared::new(function, memory)?.map(|function| function as &Erased<'a, C>))
}

impl<C> Externs for Helpers<'_, C> {
    fn helper_named(&self, name: &str) -> Option<HelperId> {
        let is_it = |helper: &Registered<C>| {
            helper.signature.number.is_none() && *helper.name == *name.as_bytes()
        };
        self.registered.iter().position(is_it).map(HelperId::new)
    }

    fn accepts_map(&self, kind: MapType) -> bool {
        self.map_types.contains(&kind)
    }
}

impl<C> fmt::Debug for Helpers<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Helpers").field("len", &self.registered.len()).finish_non_exhaustive()
    }
}
