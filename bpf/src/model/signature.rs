//! What a helper does with its arguments, and how a call reaches it.

use core::cell::Cell;
use core::ptr::NonNull;

use super::{Guest, HelperId, Trap, Value};

/// How many bytes a pointer argument stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Length {
    /// This many.
    Fixed(u32),
    /// As many as the next argument says.
    InNext,
    /// Those of a key of the map that is an earlier argument.
    Key,
    /// Those of a value of that map.
    Value,
    /// Those of a spin lock. The helper gets their address if they are in a map's value, and null if they are in
    /// the instance's own memory. Any other loan is a `bad pointer`.
    #[cfg(feature = "linux")]
    Lock,
}

/// What a helper may do with an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Parameter {
    /// Look at its bits.
    Number,
    /// Also read and write the bytes of its owner, from there on, until the helper returns.
    Pointer,
    /// Also keep it, and load and store pointers in all that it reaches.
    Object,
    /// Read so many bytes, which are checked before the call. No bytes need no check.
    In(Length),
    /// Read and write them. Pointers that lie wholly in them become numbers.
    Out(Length),
    /// It must be the number of a map that the code uses.
    Map,
    /// It must be what the entry got in `r1`.
    Context,
    /// The same, and the helper may resize the packet.
    Packet,
    /// It must be the start of a loan that a helper made, which ends before the call.
    EndedLoan,
}

impl Parameter {
    /// Whether the helper needs the argument's owner.
    pub(crate) fn has_owner(self) -> bool {
        !matches!(self, Parameter::Number | Parameter::Map)
    }
}

/// What a helper's result may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Returns {
    /// Bits that are no pointer.
    Number,
    /// Zero, or the start of a loan.
    Loan,
    /// A number, or any pointer into what the host allocated or ever got as an `Object`.
    Object,
}

/// Where an argument of a callback comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallbackArgument {
    /// The helper gives a number in each round.
    Number,
    /// The helper lends memory in each round.
    Loan,
    /// It is the helper's own argument at this position.
    Passed(u8),
}

/// How a call reaches a helper.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    /// Through [`HostCalls::call`]. It may allocate, use its handles, and fault.
    Bridge,
    /// Compiled code checks the arguments, and calls this with their real addresses.
    Direct(Thunk),
    /// It is `bpf_map_lookup_elem`, which compiled code does by itself.
    Lookup,
    /// It calls back the function at `position`, so the linker puts a loop around it. The helper is
    /// called once for each round, with a pointer to a [`Round`] in that function's place.
    Rounds { position: u8, arguments: [Option<CallbackArgument>; 5] },
    /// It gives the loan that the last round left for the callback's argument whose index is in `r1`.
    RoundLoan,
    /// The linker replaces each call, so no engine sees one.
    #[cfg(feature = "linux")]
    Intrinsic(super::Intrinsic),
}

/// The offsets of the words through which a helper with a callback and its loop talk.
pub struct Round;

impl Round {
    /// How far the helper has come, which only it interprets.
    pub const CURSOR: i16 = 0;
    /// What the callback gave last.
    pub const RESULT: i16 = 8;
    /// Not 0 if the helper wants the callback called, and so on entry if it has been.
    pub const CALLS: i16 = 16;
    /// The numbers among the callback's arguments, each at its index among those that are not passed.
    pub const NUMBERS: i16 = 24;
    pub const BYTES: i16 = Self::NUMBERS + 8 * 5;
}

#[derive(Clone, Copy, Debug)]
pub struct HelperSignature {
    /// `None` if it is called by name alone.
    pub number: Option<u32>,
    /// `None` for the registers that it ignores.
    pub parameters: [Option<Parameter>; 5],
    pub returns: Returns,
    pub route: Route,
    /// Whether its thunk has to be told [which helper](DirectFrame::helper) it is, to find its closure.
    pub has_closure: bool,
}

impl HelperSignature {
    pub fn new(parameters: &[Parameter], returns: Returns, route: Route) -> HelperSignature {
        let parameters = core::array::from_fn(|i| parameters.get(i).copied());
        HelperSignature { number: None, parameters, returns, route, has_closure: true }
    }

    /// The position of its map, if it takes one.
    pub fn map_position(&self) -> Option<usize> {
        self.parameters.iter().position(|&it| it == Some(Parameter::Map))
    }

    /// The position of its callback, if it takes one.
    pub fn callback_position(&self) -> Option<usize> {
        match self.route {
            Route::Rounds { position, .. } => Some(position.into()),
            _ => None,
        }
    }

    /// Whether a call may overdraw the fuel by much, and leave it to its caller to look.
    pub fn may_take_fuel(&self) -> bool {
        let is_bytes =
            |it: &Parameter| matches!(it, Parameter::In(_) | Parameter::Out(_) | Parameter::Packet);
        match self.route {
            Route::Direct(_) => self.parameters.iter().flatten().any(is_bytes),
            Route::Lookup => false,
            _ => true,
        }
    }

    pub fn takes(&self, parameter: Parameter) -> bool {
        self.parameters.contains(&Some(parameter))
    }

    /// Why its parameters make no sense together, if they do not.
    pub fn mistake(&self) -> Option<&'static str> {
        let maps = self.parameters.iter().filter(|&&it| it == Some(Parameter::Map)).count();
        let of_length = |(at, parameter): (usize, &Option<Parameter>)| match *parameter {
            Some(Parameter::In(length) | Parameter::Out(length)) => match length {
                Length::InNext if self.parameters.get(at + 1) != Some(&Some(Parameter::Number)) => {
                    Some("a helper's bytes must be followed by a number, which is their length")
                }
                Length::Key | Length::Value if self.map_position().is_none_or(|map| map > at) => {
                    Some("a helper's key or value must come after its map")
                }
                _ => None,
            },
            _ => None,
        };
        let mistake = self.parameters.iter().enumerate().find_map(of_length);
        let is_input = |it: &&Parameter| matches!(it, Parameter::Context | Parameter::Packet);
        if matches!(self.route, Route::Direct(_))
            && self.takes(Parameter::Packet)
            && self.parameters.iter().flatten().filter(is_input).count() > 1
        {
            return Some("a direct helper that may resize the packet takes the context only once");
        }
        mistake.or((maps > 1).then_some("a helper takes at most one map"))
    }
}

/// The helpers of an instance, with their context and the maps.
pub trait HostCalls {
    /// Arguments that the helper takes as numbers, or ignores, need no owner.
    fn call(
        &mut self,
        helper: HelperId,
        arguments: &[Value; 5],
        guest: &mut dyn Guest,
    ) -> Result<Value, Trap>;

    /// A pointer to the value at index 0 of the map with this index, or null if it has none.
    fn first_value(&mut self, map: usize, guest: &mut dyn Guest) -> Result<Value, Trap>;

    /// More fuel, for an engine that has run `overdraft` past what it was given. At the start of a run
    /// it has none.
    fn refuel(&mut self, overdraft: u64) -> Result<i64, Trap>;
}

/// What a direct helper gets besides the program's arguments.
#[derive(Default)]
#[repr(C)]
pub struct DirectFrame {
    /// What the run may still spend before it asks for more, if it is metered.
    pub fuel: Cell<i64>,
    /// The [`HelperId`] that is being called, if that [has a closure](HelperSignature::has_closure).
    pub helper: Cell<u64>,
    /// That of the running call. Its lifetime is not really static.
    pub host: Cell<Option<NonNull<dyn HostCalls>>>,
    /// Why the helper has failed.
    pub trap: Cell<Option<Trap>>,
    /// The exposed address at which a helper that may resize the packet has left it, or 0 if it has not. Its caller
    /// tells the engine.
    pub packet: Cell<usize>,
    pub packet_len: Cell<u64>,
}

impl DirectFrame {
    /// # Safety
    /// No helper is called with this frame once `host` is no longer borrowed, until it is set again.
    #[allow(unsafe_code)]
    #[inline]
    pub unsafe fn set_host(&self, host: &mut dyn HostCalls) {
        // SAFETY: only the lifetime changes.
        self.host.set(Some(unsafe {
            core::mem::transmute::<NonNull<dyn HostCalls + '_>, NonNull<dyn HostCalls>>(host.into())
        }));
    }
}

/// The result of a direct helper, in two registers.
#[repr(C)]
pub struct DirectReply {
    pub bits: u64,
    pub has_failed: u64,
}

/// Defines an item with the calling convention of compiled code, where there can be any.
macro_rules! direct_abi {
    ([$($before:tt)*] $($after:tt)*) => {
        #[cfg(target_arch = "x86_64")]
        $($before)* extern "sysv64" $($after)*
        #[cfg(not(target_arch = "x86_64"))]
        $($before)* extern "C" $($after)*
    };
}
pub(crate) use direct_abi;

direct_abi! {
    [
        /// It takes a number as it is, bytes as their real address, a map as that of its slot, and
        /// the context as anything. The registers after its last parameter may hold anything too.
        pub type Thunk = unsafe
    ] fn(&DirectFrame, u64, u64, u64, u64, u64) -> DirectReply;
}
