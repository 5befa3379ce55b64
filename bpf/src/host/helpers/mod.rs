//! The functions that a host offers to its programs.

mod bridged;
mod bytes;
mod callback;
mod change;
pub mod described;
mod direct;
#[cfg(feature = "linux")]
mod map;
mod meter;
mod packet;

use core::fmt;

pub use bridged::{Call, EndedLoan, HelperFunction};
pub use bytes::{Bytes, BytesMut, Counted, Fixed, MapKey, MapValue};
pub use callback::{Callback, Passed, Step};
pub(crate) use direct::HelperState;
pub use direct::{ContextRef, DirectCall, DirectFunction};
pub(crate) use meter::Meter;
pub use packet::PacketMut;
use stillpoint_mem::{Allocator, Fallible, Id, Memory, Shared, Vec};
#[cfg(feature = "linux")]
pub(crate) use {
    bridged::sealed::Return as BridgedReturn,
    direct::sealed::Return as DirectReturn,
    map::{LockRef, MapRef},
};

use crate::load::link::Externs;
use crate::model::{
    Bytecode, Error, ErrorKind, HelperId, HelperSignature, Length, MapDefinition, MapType,
    Parameter, Returns, Route, Trap, Value,
};

/// A map as the argument of a helper. Anything but one that the program uses is a `bad pointer` there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct MapId {
    /// Its position among [`Program::maps`](crate::Program::maps).
    pub index: usize,
    /// What the program declares.
    pub definition: MapDefinition,
}

type Erased<'a, C> = dyn Fn(&mut Call<C>, &[Value; 5]) -> Result<Value, Trap> + Send + Sync + 'a;
type ErasedPoll<'a, C> = dyn Fn(&mut C) -> Result<(), Trap> + Send + Sync + 'a;

/// What runs when a program calls a helper.
pub(crate) enum Binding<'a, C> {
    Bridged(Shared<'a, Erased<'a, C>>),
    /// Only the thunk in the helper's route knows its type.
    Direct(Shared<'a, dyn Send + Sync + 'a>),
    /// The helper's route says all.
    BuiltIn,
}

impl<C> Clone for Binding<'_, C> {
    fn clone(&self) -> Self {
        match self {
            Binding::Bridged(function) => Binding::Bridged(function.clone()),
            Binding::Direct(function) => Binding::Direct(function.clone()),
            Binding::BuiltIn => Binding::BuiltIn,
        }
    }
}

/// See [`Helpers::on_poll`].
pub(crate) struct Poll<'a, C> {
    pub interval: u64,
    pub callback: Shared<'a, ErasedPoll<'a, C>>,
}

impl<C> Clone for Poll<'_, C> {
    fn clone(&self) -> Self {
        Poll { interval: self.interval, callback: self.callback.clone() }
    }
}

struct Registered<'a, C> {
    signature: HelperSignature,
    name: Vec<'a, u8>,
    binding: Binding<'a, C>,
    is_for_callx: bool,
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
    pub(crate) on_poll: Option<Poll<'a, C>>,
    /// Hears the index of a map in which the end of a call has discarded a record.
    #[cfg(feature = "linux")]
    pub(crate) on_discard: Option<fn(&mut C, usize)>,
    registered: Vec<'a, Registered<'a, C>>,
    map_types: Vec<'a, MapType>,
    /// Whether `callx` reaches the helpers that are being registered.
    is_for_callx: bool,
}

impl<'a, C: 'a> Helpers<'a, C> {
    /// No helpers, except that a program with maps gets 1 to 3 unless the host has its own.
    /// Programs that are linked with these, and their instances, take memory from `allocator`.
    pub fn new(allocator: &'a (impl Allocator + Sync)) -> Self {
        let memory = Memory::new(allocator);
        Helpers {
            on_poll: None,
            #[cfg(feature = "linux")]
            on_discard: None,
            registered: Vec::new(memory),
            map_types: Vec::new(memory),
            is_for_callx: true,
        }
    }

    /// Makes `function` what `call number` runs, in place of any that had this number.
    pub fn add<A>(
        &mut self,
        number: u32,
        function: impl HelperFunction<C, A> + 'a,
    ) -> Result<(), Error> {
        self.register_bridged(Some(number), "", function)
    }

    /// Makes `function` the extern `name`, in place of any that had this name.
    pub fn add_named<A>(
        &mut self,
        name: &str,
        function: impl HelperFunction<C, A> + 'a,
    ) -> Result<(), Error> {
        self.register_bridged(None, name, function)
    }

    /// As [`add`](Self::add), for a helper that needs only numbers, bytes, maps and the context. Compiled
    /// code checks those arguments itself, if it has to, and then calls the function as it would its own.
    ///
    /// ```
    /// # use stillpoint_bpf::*;
    /// # use stillpoint_alloc::System;
    /// let mut helpers = Helpers::new(&System);
    /// helpers.add_direct(16, |_: &mut DirectCall, name: BytesMut, _len: u32| name.write(b"init"))?;
    /// let program = Program::new(&Image::from_assembly("call 16\nexit", &System)?, &helpers)?;
    /// let mut memory = [0; 6];
    /// assert_eq!(Instance::new(&program, (), &Limits::new())?.run(&mut memory), Ok(4));
    /// assert_eq!(&memory, b"init\0\0");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn add_direct<A>(
        &mut self,
        number: u32,
        function: impl DirectFunction<C, A> + 'a,
    ) -> Result<(), Error> {
        self.register_direct(Some(number), "", function)
    }

    /// The same for the extern `name`.
    pub fn add_direct_named<A>(
        &mut self,
        name: &str,
        function: impl DirectFunction<C, A> + 'a,
    ) -> Result<(), Error> {
        self.register_direct(None, name, function)
    }

    /// Takes back the helper with this number, if there is one. A program that calls it is then refused.
    pub fn remove(&mut self, number: u32) {
        self.registered.retain(|it| it.signature.number != Some(number));
    }

    /// The same for the extern `name`.
    pub fn remove_named(&mut self, name: &str) {
        self.registered.retain(|it| it.signature.number.is_some() || *it.name != *name.as_bytes());
    }

    /// Has each run call `callback` about every `interval` instructions, as [fuel](crate::Limits::fuel)
    /// counts them. It may yield the CPU, and it ends the run by returning a trap. A program that is
    /// linked with this is always [metered](crate::CompileOptions::metered).
    pub fn on_poll(
        &mut self,
        interval: u64,
        callback: impl Fn(&mut C) -> Result<(), Trap> + Send + Sync + 'a,
    ) -> Result<(), Error> {
        let callback = Shared::new(callback, self.memory())?.map(|it| it as &ErasedPoll<'a, C>);
        self.on_poll = Some(Poll { interval, callback });
        Ok(())
    }

    /// Lets programs use maps of a type that is not built in. Each such map is empty and refuses
    /// updates until [`Instance::plug_map`](crate::Instance::plug_map) supplies it. It is the same for a
    /// built-in type that is no array or hash table.
    pub fn accept_map_type(&mut self, kind: MapType) -> Result<(), Error> {
        Ok(self.map_types.push(kind)?)
    }

    /// A bit for each accepted type that would otherwise be built in.
    pub(crate) fn hosts_types(&self) -> u32 {
        let types =
            self.map_types.iter().filter(|it| it.is_built_in() && !it.is_array() && !it.is_hash());
        types.fold(0, |bits, it| bits | 1 << it.0)
    }

    /// Has `add` register helpers that only `call` reaches, as in Linux. The compiler has to assume that a `callx`
    /// reaches any other, so one that resizes the packet would slow every program with a pointer to a function.
    #[cfg(feature = "linux")]
    pub(crate) fn without_callx(
        &mut self,
        add: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let before = core::mem::replace(&mut self.is_for_callx, false);
        let added = add(self);
        self.is_for_callx = before;
        added
    }

    /// Has the linker write the code for each call of the helper `number`.
    #[cfg(feature = "linux")]
    pub(crate) fn add_intrinsic(
        &mut self,
        number: u32,
        intrinsic: crate::model::Intrinsic,
    ) -> Result<(), Error> {
        let signature = HelperSignature::new(&[], Returns::Number, Route::Intrinsic(intrinsic));
        self.without_callx(|it| it.register(Some(number), "", &signature, Binding::BuiltIn))
    }

    /// Takes the numbers from those helpers, once each `call` in the `code` has found its own.
    #[cfg(feature = "linux")]
    pub(crate) fn hide_from_callx(&self, code: &mut Bytecode) {
        let helpers = code.helpers.values_mut().iter_mut().zip(&self.registered);
        helpers.filter(|(_, it)| !it.is_for_callx).for_each(|(helper, _)| helper.number = None);
    }

    fn register_bridged<A, F: HelperFunction<C, A> + 'a>(
        &mut self,
        number: Option<u32>,
        name: &str,
        function: F,
    ) -> Result<(), Error> {
        let signature = F::signature().map_err(ErrorKind::Unsupported)?;
        let binding =
            erase(move |call, arguments| function.invoke(call, arguments), self.memory())?;
        self.register(number, name, &signature, binding)
    }

    fn register_direct<A, F: DirectFunction<C, A> + 'a>(
        &mut self,
        number: Option<u32>,
        name: &str,
        function: F,
    ) -> Result<(), Error> {
        self.register(number, name, &F::signature(), keep(function, self.memory())?)
    }

    #[inline(never)]
    fn register(
        &mut self,
        number: Option<u32>,
        name: &str,
        signature: &HelperSignature,
        binding: Binding<'a, C>,
    ) -> Result<(), Error> {
        if let Some(mistake) = signature.mistake() {
            return Err(ErrorKind::Unsupported(mistake).about(name));
        }
        self.registered.reserve(1)?;
        let name = Vec::from_slice(name.as_bytes(), self.memory())?;
        self.registered.retain(|old| old.signature.number != number || *old.name != *name);
        let (signature, is_for_callx) =
            (HelperSignature { number, ..*signature }, self.is_for_callx);
        Ok(self.registered.push(Registered { signature, name, binding, is_for_callx })?)
    }

    /// Gives `code` its helpers, and the empty `bindings` what runs for each: these, and those that are built in.
    #[inline(never)]
    pub(crate) fn bind(
        &self,
        code: &mut Bytecode,
        bindings: &mut Vec<'a, Binding<'a, C>>,
        has_maps: bool,
    ) -> Fallible {
        code.helpers.raw().reserve_exact(self.registered.len())?;
        bindings.reserve_exact(self.registered.len())?;
        for helper in &self.registered {
            code.helpers.push(helper.signature)?;
            bindings.push(helper.binding.clone())?;
        }
        let mut defaults = Defaults { code, bindings };
        if has_maps {
            defaults.add_loan(
                Some(1),
                &[Parameter::Map, Parameter::In(Length::Key)],
                Route::Lookup,
            )?;
            defaults.add_direct(Some(2), change::update)?;
            defaults.add_direct(Some(3), change::delete)?;
            #[cfg(feature = "linux")]
            {
                defaults.code.members.inner_lookup = Some(HelperId::new(defaults.bindings.len()));
                defaults.add_direct(None, map::inner_map)?;
            }
        }
        if self.registered.iter().any(|it| matches!(it.signature.route, Route::Rounds { .. })) {
            defaults.add_loan(None, &[Parameter::Number], Route::RoundLoan)?;
        }
        Ok(())
    }

    pub(crate) fn memory(&self) -> Memory<'a> {
        *self.registered.allocator()
    }
}

/// Adds the helpers that are built in to those of a program, but for each whose number the host has taken.
struct Defaults<'d, 'c, 'a, C> {
    code: &'d mut Bytecode<'c>,
    bindings: &'d mut Vec<'a, Binding<'a, C>>,
}

impl<'a, C> Defaults<'_, '_, 'a, C> {
    #[inline(never)]
    fn add(
        &mut self,
        number: Option<u32>,
        signature: &HelperSignature,
        binding: Binding<'a, C>,
    ) -> Fallible {
        if number.is_some_and(|number| self.code.helper_numbered(number.into()).is_some()) {
            return Ok(());
        }
        self.code.helpers.push(HelperSignature { number, ..*signature })?;
        self.bindings.push(binding)
    }

    /// Adds one that gives a loan, and whose route says all.
    fn add_loan(
        &mut self,
        number: Option<u32>,
        parameters: &[Parameter],
        route: Route,
    ) -> Fallible {
        self.add(number, &HelperSignature::new(parameters, Returns::Loan, route), Binding::BuiltIn)
    }

    fn add_direct<A, F: DirectFunction<C, A> + 'a>(
        &mut self,
        number: Option<u32>,
        function: F,
    ) -> Fallible {
        self.add(number, &F::signature(), keep(function, *self.bindings.allocator())?)
    }
}

/// The binding of a bridged helper.
fn erase<'a, C>(
    function: impl Fn(&mut Call<C>, &[Value; 5]) -> Result<Value, Trap> + Send + Sync + 'a,
    memory: Memory<'a>,
) -> Fallible<Binding<'a, C>> {
    Ok(Binding::Bridged(Shared::new(function, memory)?.map(|it| it as &Erased<'a, C>)))
}

/// The binding of a direct helper.
fn keep<'a, C>(function: impl Send + Sync + 'a, memory: Memory<'a>) -> Fallible<Binding<'a, C>> {
    Ok(Binding::Direct(Shared::new(function, memory)?.map(|it| it as &(dyn Send + Sync + 'a))))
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

    #[cfg(feature = "linux")]
    fn is_for_callx(&self, helper: HelperId) -> bool {
        self.registered.get(helper.index()).is_none_or(|it| it.is_for_callx)
    }
}

impl<C> fmt::Debug for Helpers<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Helpers").field("len", &self.registered.len()).finish_non_exhaustive()
    }
}
