//! Serves what compiled code asks of the bridge: helpers, and the built-in functions' long cases.

use stillpoint_mem::Id;

use super::guest::NativeGuest;
use super::raw::{Bridge, NativeInstance, Pointer, Root, UpcallArguments};
use crate::abi::state::Upcall;
use crate::model::{Bytecode, FaultKind, HelperId, Signal, Trap};
use crate::run::engine::HostCalls;
use crate::run::names::HostNames;

/// What the requests of one call need.
pub struct Upcalls<'u, 'a> {
    pub names: &'u mut HostNames<'a, Root>,
    pub code: &'u Bytecode<'a>,
    pub host: &'u mut dyn HostCalls,
    pub signal: &'u Signal,
}

impl<'a> Bridge<'a> for Upcalls<'_, 'a> {
    fn serve<'i>(
        &mut self,
        instance: &'i mut NativeInstance<'a>,
        request: &UpcallArguments,
    ) -> Result<Pointer<'i>, Trap> {
        let &UpcallArguments { number, target, bits } = request;
        let pointer = |at: usize| Pointer { bits: bits[at], owner: instance.argument_owner(at) };
        let (both, len, signal) = (|| [0, 1].map(pointer), bits[2], self.signal);
        let bits = match Upcall::decode(number) {
            Upcall::Length => pointer(0).element_count()?,
            Upcall::Size => pointer(0).allocation_size()?,
            Upcall::Trap => return Err(FaultKind::Trap.into()),
            Upcall::Exit => return Err(Trap::exit(bits[0])),
            Upcall::Room => instance.room(bits[0]),
            Upcall::Copy | Upcall::Fill | Upcall::Compare if len == 0 => 0,
            Upcall::Copy => instance.copy(both(), len, signal).map(|()| 0)?,
            Upcall::Fill => instance.fill(pointer(0), bits[1] as u8, len, signal).map(|()| 0)?,
            Upcall::Compare => instance.compare(both(), len, signal)? as u64,
            Upcall::Numbered => {
                let helper = self.code.helper_numbered(target);
                return self.call(
                    instance,
                    helper.ok_or(FaultKind::of_stray_pointer(target))?,
                    bits,
                );
            }
            Upcall::Helper => {
                let helper = HelperId::new(number as usize - Upcall::Helper as usize);
                return self.call(instance, helper, bits);
            }
        };
        Ok(Pointer { bits, owner: None })
    }
}

impl<'a> Upcalls<'_, 'a> {
    fn call<'i>(
        &mut self,
        instance: &'i mut NativeInstance<'a>,
        helper: HelperId,
        bits: [u64; 5],
    ) -> Result<Pointer<'i>, Trap> {
        let arguments = core::array::from_fn(|at| HostNames::argument(instance, at, bits[at]));
        let result =
            self.host.call(helper, &arguments, &mut NativeGuest { instance, names: self.names });
        let result = result.map(|value| self.names.import(instance, value));
        self.names.end_scope(instance);
        result
    }
}
