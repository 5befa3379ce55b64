//! Serves an engine's calls of helpers, with all that the host's side of an instance has.

use core::ptr::{self, NonNull};

use stillpoint_mem::Id;

use super::helpers::{Binding, HelperState};
use super::scope::{Running, Stamp};
use super::{Call, Program, Scope};
use crate::maps::Maps;
use crate::model::{
    BYTES_PER_FUEL, DirectFrame, FaultKind, Guest, HelperId, HostCalls, Length, LentMemory,
    Parameter, Route, Thunk, Trap, Value,
};

#[repr(C)]
pub(super) struct HelperHost<'a, C> {
    /// It comes first, where the thunks of direct helpers look for it.
    pub state: HelperState<'a, C>,
    pub program: Program<'a, C>,
    pub maps: Maps<'a>,
    pub stamp: Stamp,
    /// The loans among the arguments that a helper has chosen for its callback.
    pub round_loans: [Option<LentMemory>; 5],
}

impl<C> HelperHost<'_, C> {
    /// Lets go of the lock and the records that a call still holds.
    #[inline]
    pub fn release_held(&mut self) {
        #[cfg(feature = "linux")]
        {
            self.state.lock.release();
            while let Some(map) = self.maps.discard_reservation() {
                self.program.on_discard.inspect(|tell| tell(&mut self.state.context, map));
            }
        }
    }

    fn map_index(&self, number: Value) -> Result<usize, FaultKind> {
        self.program.code.map_numbered(number.bits).ok_or(FaultKind::of_stray_pointer(number.bits))
    }

    fn lend_value(
        &mut self,
        map: usize,
        value: Option<NonNull<[u8]>>,
        guest: &mut dyn Guest,
    ) -> Result<Value, Trap> {
        let Some(value) = value else { return Ok(Value::default()) };
        #[allow(unsafe_code)]
        // SAFETY: a map keeps a value in place until `end_loans`, which follows the run.
        let value =
            unsafe { LentMemory::new(value, self.maps.slots[map].definition.is_writable()) };
        guest.lend(value.into_value())
    }

    fn lookup(&mut self, map: Value, key: Value, guest: &mut dyn Guest) -> Result<Value, Trap> {
        let map = self.map_index(map)?;
        let slot = &mut self.maps.slots[map];
        if slot.is_opaque {
            return Err(FaultKind::BadPointer.into());
        }
        guest.spend(slot.definition.lookup_fuel());
        let len = slot.definition.key_size.into();
        let value = slot.lookup(if len == 0 { &[] } else { guest.bytes(key, len)? });
        self.lend_value(map, value, guest)
    }

    /// Checks the arguments of a direct helper from left to right, as compiled code does, and calls it.
    fn call_checked(
        &mut self,
        (helper, function): (HelperId, Thunk),
        arguments: &[Value; 5],
        guest: &mut dyn Guest,
    ) -> Result<Value, Trap> {
        let (mut bits, mut map) = (arguments.map(|it| it.bits), 0);
        for (position, parameter) in
            self.program.code.helpers[helper].parameters.into_iter().enumerate()
        {
            let argument = arguments[position];
            match parameter {
                Some(Parameter::Map) => {
                    map = self.map_index(argument)?;
                    bits[position] =
                        self.maps.slots.as_mut_ptr().wrapping_add(map).expose_provenance() as u64;
                }
                Some(Parameter::Context | Parameter::Packet) if !guest.is_context(argument) => {
                    return Err(FaultKind::of_stray_pointer(argument.bits).into());
                }
                #[cfg(feature = "linux")]
                Some(Parameter::Out(Length::Lock)) => {
                    let lock = guest.bytes_mut(argument, 4)?.as_mut_ptr().expose_provenance();
                    bits[position] = match guest.is_map_value(argument) {
                        Some(true) => lock as u64,
                        Some(false) => return Err(FaultKind::BadPointer.into()),
                        None => 0,
                    };
                }
                Some(kind @ (Parameter::In(length) | Parameter::Out(length))) => {
                    let len = match length {
                        Length::Fixed(len) => len.into(),
                        #[cfg(feature = "linux")]
                        Length::Lock => 4,
                        Length::InNext => bits[position + 1],
                        Length::Key => self.program.code.maps[map].1.key_size.into(),
                        Length::Value => self.program.code.maps[map].1.value_size.into(),
                    };
                    let start = match kind {
                        _ if len == 0 => ptr::dangling(),
                        Parameter::In(_) => guest.bytes(argument, len)?.as_ptr(),
                        _ => guest.bytes_mut(argument, len)?.as_mut_ptr().cast_const(),
                    };
                    bits[position] = start.expose_provenance() as u64;
                    guest.spend(len / BYTES_PER_FUEL);
                }
                _ => {}
            }
        }
        let (frame, [r1, r2, r3, r4, r5]) = (DirectFrame::default(), bits);
        frame.helper.set(helper.index() as u64);
        frame.fuel.set(guest.exchange_fuel(0));
        #[allow(unsafe_code)]
        // SAFETY: the arguments are as the signature says, and nothing has moved since they were checked.
        // This host is the helper's, and is not used until it returns.
        let reply = unsafe {
            frame.set_host(self);
            function(&frame, r1, r2, r3, r4, r5)
        };
        guest.exchange_fuel(frame.fuel.get());
        if frame.packet.get() != 0 {
            guest.move_packet(self.state.input.lent_packet());
        }
        frame.trap.take().map_or(Ok(Value::number(reply.bits)), Err)
    }
}

impl<C> HostCalls for HelperHost<'_, C> {
    fn call(
        &mut self,
        helper: HelperId,
        arguments: &[Value; 5],
        guest: &mut dyn Guest,
    ) -> Result<Value, Trap> {
        let (code, [first, second, ..]) = (&*self.program.code, *arguments);
        match (code.helpers[helper].route, &self.program.bindings[helper.index()]) {
            (_, Binding::Bridged(function)) => {
                let (signal, input, round_loans) =
                    (&*self.state.canceller.signal, &mut self.state.input, &mut self.round_loans);
                let running = Running {
                    code,
                    signal,
                    input,
                    round_loans,
                    round: None,
                    #[cfg(feature = "linux")]
                    maps: &mut self.maps,
                };
                let scope = Scope::new(guest, &mut self.stamp, Some(running));
                function(&mut Call { context: &mut self.state.context, scope }, arguments)
            }
            (Route::Direct(function), _) => self.call_checked((helper, function), arguments, guest),
            (Route::RoundLoan, _) => {
                let loan = self.round_loans.get_mut(first.bits as usize).and_then(Option::take);
                loan.map_or(Ok(Value::default()), |loan| guest.lend(loan))
            }
            _ => {
                #[cfg(feature = "linux")]
                if let Some(inner) = code.members.lookup_in(self.map_index(first)?) {
                    return self.call(inner, arguments, guest);
                }
                self.lookup(first, second, guest)
            }
        }
    }

    fn first_value(&mut self, map: usize, guest: &mut dyn Guest) -> Result<Value, Trap> {
        let value = self.maps.slots[map].lookup(&[0; 4]);
        self.lend_value(map, value, guest)
    }

    #[inline]
    fn refuel(&mut self, overdraft: u64) -> Result<i64, Trap> {
        let state = &mut self.state;
        state.meter.refuel(overdraft, &state.canceller.signal.tank, &mut state.context)
    }
}
