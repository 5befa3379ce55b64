//! The one way out of compiled code, for helpers and for what is too long to do inline.

use core::cell::Cell;
use core::ptr;

use stillpoint_mem::Id;
use stillpoint_runtime as runtime;

use super::guest::View;
use super::object::Pointer;
use crate::abi::state::{InstanceState, Upcall};
use crate::model::{Code, FaultKind, HelperId, Signal, Trap, Value};
use crate::run::engine::Host;

/// What the bridge needs of the running call.
pub struct Run<'r, 'a> {
    pub view: View<'r, 'a>,
    pub code: &'r Code<'a>,
    pub host: &'r mut dyn Host,
    pub signal: &'r Signal,
    /// Why a request failed.
    pub trap: &'r Cell<Option<Trap>>,
}

/// # Safety
/// Compiled code calls this through the exit hook, and `state.run` points at the call's [`Run`].
pub unsafe extern "sysv64" fn bridge(
    state: *mut InstanceState<'_>,
    r1: u64,
    r2: u64,
    r3: u64,
    r4: u64,
    r5: u64,
) -> Pointer {
    // SAFETY: the caller's promise. Nothing else uses the run until this returns.
    let (run, request, target) = unsafe {
        let run = ptr::with_exposed_provenance_mut::<Run<'_, '_>>((*state).run);
        (&mut *run, (*state).request, (*state).target)
    };
    let bits = [r1, r2, r3, r4, r5];
    let arguments = core::array::from_fn(|position| run.view.argument(position, bits[position]));
    // A request may take long, so a row of them with no poll between must still stop. One does not
    // start once the run is cancelled, and the code does not go on after one.
    let result = run
        .signal
        .check()
        .map_err(Trap::from)
        .and_then(|()| run.serve(request, target, &arguments));
    let result = result.map(|value| run.view.import(value));
    run.view.end_scope();
    let cancelled = run.signal.is_raised();
    if result.is_err() || cancelled {
        run.trap.set(result.err());
        // SAFETY: this is a host function on that thread. The run's own trap takes precedence.
        unsafe { run.view.thread().raise(runtime::Trap::Cancelled) };
    }
    result.unwrap_or_default()
}

impl Run<'_, '_> {
    fn serve(&mut self, request: u64, target: u64, arguments: &[Value; 5]) -> Result<Value, Trap> {
        let ([first, second, Value { bits: len, .. }, ..], view) = (*arguments, &mut self.view);
        let helper = match Upcall::decode(request) {
            Upcall::Length => return self.length(first).map(Value::number),
            Upcall::Room => return Ok(Value::number(view.room(first.bits))),
            Upcall::Copy | Upcall::Fill | Upcall::Compare if len == 0 => {
                return Ok(Value::default());
            }
            Upcall::Copy => {
                let (from, to) = (view.span(second, len, false)?, view.span(first, len, true)?);
                from.copy_to(to, view.heap(), self.signal)?;
                return Ok(Value::default());
            }
            Upcall::Fill => {
                view.span(first, len, true)?.fill(second.bits as u8, view.heap(), self.signal)?;
                return Ok(Value::default());
            }
            Upcall::Compare => {
                let (left, right) = (view.span(first, len, false)?, view.span(second, len, false)?);
                let order = left.compare(right, self.signal)?;
                return Ok(Value::number(order as i64 as u64));
            }
            Upcall::Numbered => {
                self.code.helper_numbered(target).ok_or(FaultKind::of_stray_pointer(target))?
            }
            Upcall::Helper => HelperId::new(request as usize - Upcall::Helper as usize),
        };
        self.host.call(helper, arguments, view)
    }

    fn length(&mut self, pointer: Value) -> Result<u64, Trap> {
        let plan = self.view.plan;
        let (owner, _) = self.view.import(pointer).resolve(plan)?;
        // SAFETY: the word is the object's.
        let kept = owner.count_word().map(|word| unsafe { word.read() });
        let derived = owner.size().checked_div(plan.objects[owner.id()].element.into());
        kept.or(derived).ok_or(FaultKind::BadPointer.into())
    }
}
