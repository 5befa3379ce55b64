//! What a helper can do while it is being called.

use core::ffi::{c_char, c_void};
use core::ptr::{self, NonNull};

use stillpoint_bpf::described::{Argument, DirectArguments, Outcome};
use stillpoint_bpf::{DirectCall, FaultKind, PacketRef, Ptr, Scope, Trap};

use crate::context::Packet;
use crate::platform::HelperContext;
use crate::status::{Status, fault_of};

/// One call of a helper, or of the function that `sp_visit` is given.
///
/// Every access through it is checked as the program's own are. One that is refused gives NULL or
/// zeros, and the first such is the fault with which the run or the visit ends.
pub struct Call {
    route: Route,
    trap: Option<Trap>,
}

/// A `Call` exists only inside the function that has borrowed all this, so it is not really static.
enum Route {
    Bridge(*mut Scope<'static>, &'static [Argument], *mut Reply),
    Direct(*const DirectCall<'static, HelperContext>, *const DirectArguments<'static>),
}

/// What a bridged helper has chosen to give the program. Lending may move objects, so it waits until the helper
/// has returned, and no longer has their addresses.
#[derive(Default)]
pub(crate) struct Reply {
    outcome: Option<Outcome>,
    lent: Option<Lent>,
    /// For the callback.
    given: [Option<Lent>; 5],
}

/// With whether it is writable.
type Lent = (NonNull<[u8]>, bool);

impl Reply {
    pub fn choose(&mut self, outcome: Outcome) -> Option<()> {
        self.outcome = Some(outcome);
        Some(())
    }

    /// What the program gets from a helper whose function has returned `result`.
    #[inline(never)]
    pub fn deliver(&self, result: u64, scope: &mut Scope<'_>) -> Result<Outcome, Trap> {
        for (index, &given) in self.given.iter().enumerate() {
            if let Some((memory, writable)) = given {
                // SAFETY: the host has promised this of what it lends.
                let loan = unsafe { scope.lend(memory, writable) }?;
                scope.give_loan(index, loan)?;
            }
        }
        match self.lent {
            // SAFETY: as above.
            Some((memory, writable)) => unsafe { scope.lend(memory, writable) }.map(Outcome::Loan),
            None => Ok(self.outcome.unwrap_or(Outcome::Number(result))),
        }
    }
}

fn lent(memory: *mut c_void, len: usize, writable: bool) -> Option<Lent> {
    Some((NonNull::slice_from_raw_parts(NonNull::new(memory.cast())?, len), writable))
}

/// How far a helper that calls back has come.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Round {
    /// What it last gave `sp_call_back`, or 0 in the first round.
    pub cursor: u64,
    /// Whether the callback has been called, as it has from the second round on.
    pub has_result: bool,
    /// What that returned.
    pub result: u64,
}

/// The fault of a helper that asks for what its signature does not give it.
fn not_in_signature() -> Trap {
    FaultKind::BadPointer.into()
}

impl Call {
    /// What `body` gives, unless it made an access that was refused.
    pub(crate) fn within<T>(
        scope: &mut Scope<'_>,
        (arguments, reply): (&[Argument], &mut Reply),
        body: impl FnOnce(&mut Call) -> T,
    ) -> Result<T, Trap> {
        // SAFETY: only the lifetime changes.
        let arguments = unsafe { &*ptr::from_ref(arguments) };
        Self::serve(Route::Bridge(ptr::from_mut(scope).cast(), arguments, reply), body)
    }

    /// The same for a direct helper.
    #[inline]
    pub(crate) fn directly(
        call: &DirectCall<'_, HelperContext>,
        arguments: &DirectArguments<'_>,
        body: impl FnOnce(&mut Call) -> u64,
    ) -> Result<u64, Trap> {
        Self::serve(
            Route::Direct(ptr::from_ref(call).cast(), ptr::from_ref(arguments).cast()),
            body,
        )
    }

    #[inline(always)]
    fn serve<T>(route: Route, body: impl FnOnce(&mut Call) -> T) -> Result<T, Trap> {
        let mut call = Call { route, trap: None };
        let result = body(&mut call);
        call.trap.map_or(Ok(result), Err)
    }

    /// The first that is refused is the call's fault.
    fn note<T>(&mut self, outcome: Result<T, Trap>) -> Option<T> {
        outcome.map_err(|trap| _ = self.trap.get_or_insert(trap)).ok()
    }

    /// What `access` gives, unless it is refused. A direct helper has no scope.
    pub(crate) fn attempt<T>(
        &mut self,
        access: impl FnOnce(&mut Scope<'_>) -> Result<T, Trap>,
    ) -> Option<T> {
        self.note(match self.route {
            // SAFETY: `within` has borrowed the scope.
            Route::Bridge(scope, ..) => access(unsafe { &mut *scope }),
            Route::Direct(..) => Err(not_in_signature()),
        })
    }

    pub(crate) fn arguments(&self) -> &[Argument] {
        match self.route {
            Route::Bridge(_, arguments, _) => arguments,
            Route::Direct(..) => &[],
        }
    }

    pub(crate) fn read(&mut self, at: Result<Ptr, Trap>, len: u64) -> *const c_void {
        self.attempt(|scope| Ok(scope.bytes(at?, len)?.as_ptr().cast())).unwrap_or_default()
    }

    pub(crate) fn write(&mut self, at: Result<Ptr, Trap>, len: u64) -> *mut c_void {
        self.attempt(|scope| Ok(scope.bytes_mut(at?, len)?.as_mut_ptr().cast())).unwrap_or_default()
    }

    fn pointer(&self, argument: usize) -> Result<Ptr, Trap> {
        match self.arguments().get(argument) {
            Some(&Argument::Pointer(pointer)) => Ok(pointer),
            Some(&Argument::Object(object)) => Ok(object.into()),
            _ => Err(not_in_signature()),
        }
    }

    fn packet(&self) -> Result<PacketRef, Trap> {
        let as_packet = |it: &_| if let &Argument::Packet(it) = it { Some(it) } else { None };
        self.arguments().iter().find_map(as_packet).ok_or_else(not_in_signature)
    }

    /// Has `change` change the reply. A direct helper has none.
    pub(crate) fn reply(&mut self, change: impl FnOnce(&mut Reply) -> Option<()>) {
        let reply = match self.route {
            // SAFETY: `within` has borrowed the reply.
            Route::Bridge(.., reply) => Some(unsafe { &mut *reply }),
            Route::Direct(..) => None,
        };
        self.note(reply.and_then(change).ok_or_else(not_in_signature));
    }

    fn direct_arguments(&self) -> Option<&DirectArguments<'_>> {
        let Route::Direct(_, arguments) = self.route else { return None };
        // SAFETY: `directly` has borrowed them.
        Some(unsafe { &*arguments })
    }
}

/// How many bytes are at `arguments[argument]`, if that is a real address, or else 0.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_size(call: &Call, argument: usize) -> usize {
    match call.arguments().get(argument) {
        Some(Argument::EndedLoan(loan)) => loan.0.len(),
        _ => call.direct_arguments().map_or(0, |arguments| arguments.size(argument)),
    }
}

/// The `len` bytes that `arguments[argument]` points at, until the helper returns or allocates.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_read(call: &mut Call, argument: usize, len: u64) -> *const c_void {
    call.read(call.pointer(argument), len)
}

/// As `sp_call_read`, for bytes that the helper writes.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_write(call: &mut Call, argument: usize, len: u64) -> *mut c_void {
    call.write(call.pointer(argument), len)
}

/// As `sp_call_read`, for the bytes up to the first zero or the end of their object. Their number goes in
/// `*len`, and they need not be followed by a zero.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_call_string(
    call: &mut Call,
    argument: usize,
    len: *mut usize,
) -> *const c_char {
    let at = call.pointer(argument);
    let found = call.attempt(|scope| scope.c_string(at?).map(|it| (it.as_ptr(), it.len())));
    let (start, count) = found.unwrap_or_default();
    // SAFETY: the pointer is as the header says.
    unsafe { len.write(count) };
    start.cast()
}

/// Makes the `len` bytes at `memory` the result of a helper that has `SP_RETURNS_LOAN`. They must stay
/// valid until the run ends, or until a helper takes them back. With NULL it does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_call_lend(
    call: &mut Call,
    memory: *mut c_void,
    len: usize,
    writable: bool,
) {
    call.reply(|reply| {
        reply.lent = lent(memory, len, writable).or(reply.lent);
        Some(())
    });
}

/// The packet of a helper that takes it, or the context. A direct helper gets the data alone, with no room
/// around it. The other gets the whole buffer, or NULL if that is read-only.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_packet(call: &mut Call) -> Packet {
    if let Some(context) = call.direct_arguments().and_then(DirectArguments::context) {
        let (data, read_only) = (context.packet().as_ptr(), context.packet_mut().is_none());
        let (buffer, len) = (data.as_ptr().cast(), data.len());
        return Packet { buffer, size: len, len, read_only, ..Packet::default() };
    }
    let packet = call.packet();
    let found = call.attempt(|scope| {
        let (bounds, size) = scope.packet_bounds(packet?)?;
        let buffer =
            scope.packet_buffer(packet?).map_or(ptr::null_mut(), |it| it.as_mut_ptr().cast());
        Ok(Packet { buffer, size, read_only: buffer.is_null(), ..Packet::default() }.at(bounds))
    });
    found.unwrap_or_default()
}

/// Moves the ends of the packet to the `offset`, `len` and `metadata_len` of `to`. No byte moves. A pointer
/// that the program kept has the same offset from the new start, and is checked against the new size.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_resize_packet(call: &mut Call, to: &Packet) {
    let packet = call.packet();
    call.attempt(|scope| scope.resize_packet(packet?, to.bounds()));
}

/// How far a helper that takes a callback has come.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_round(call: &mut Call) -> Round {
    let as_callback = |it: &_| if let &Argument::Callback(it) = it { Some(it) } else { None };
    let found = call.arguments().iter().find_map(as_callback).ok_or_else(not_in_signature);
    call.note(found).map_or(Round::default(), |round| Round {
        cursor: round.cursor,
        has_result: round.result.is_some(),
        result: round.result.unwrap_or(0),
    })
}

/// Has the callback called once the helper's function returns, and then that function again, with the same
/// arguments and this `cursor`. In a round that does not call this, its result is the helper's.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_back(call: &mut Call, cursor: u64) {
    call.reply(|reply| reply.choose(Outcome::CallBack { cursor }));
}

/// Chooses a number for the callback. The `index` counts only those of its arguments that are not passed on.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_give_number(call: &mut Call, index: usize, number: u64) {
    call.attempt(|scope| scope.give_number(index, number));
}

/// The same for memory, which is lent as by `sp_call_lend`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sp_call_give_loan(
    call: &mut Call,
    index: usize,
    memory: *mut c_void,
    len: usize,
    writable: bool,
) {
    call.reply(|reply| {
        reply.given.get_mut(index).map(|given| *given = lent(memory, len, writable))
    });
}

/// Ends the run with the fault of this `SpStatus` once the helper returns. A status that is no fault counts as `TRAP`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_fail(call: &mut Call, status: u32) {
    call.trap.get_or_insert(fault_of(status).into());
}

/// As `sp_call_status`, but it first looks whether the run has been cancelled. A helper whose work the
/// program chooses calls this as it goes, and returns unless it gets `SP_STATUS_OK`.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_poll(call: &mut Call) -> Status {
    // SAFETY: whoever made the call has borrowed these.
    call.note(unsafe {
        match call.route {
            Route::Bridge(scope, ..) => (*scope).poll(),
            Route::Direct(direct, _) => (*direct).poll(),
        }
    });
    sp_call_status(call)
}

/// `SP_STATUS_OK`, or the fault with which the call will end.
#[unsafe(no_mangle)]
pub extern "C" fn sp_call_status(call: &Call) -> Status {
    call.trap.map_or(Status::Ok, |trap| trap.kind().into())
}
