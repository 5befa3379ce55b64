//! The functions that a host in C offers to its programs, and their signatures.

use core::ffi::{c_char, c_void};

use stillpoint_bpf::described::{
    self, Argument, DirectArguments, HelperName, Length, Outcome, Signature,
};
use stillpoint_bpf::{FaultKind, Helpers, Trap};

use crate::call::{Call, Reply};
use crate::platform::HelperContext;
use crate::status::Failure;
use crate::text;

/// What a helper does with one of its arguments. Each says what `arguments` then has, if that is not the
/// program's own bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Takes {
    /// A number, unless the helper `takes_pointers` or `takes_objects`.
    Default,
    /// It only looks at the bits.
    Number,
    /// A map that the program uses. The helper gets its index.
    Map,
    /// For `sp_call_read`, `sp_call_write` and `sp_call_string`.
    Pointer,
    /// Also for `sp_call_object`.
    Object,
    /// The program's context, for `sp_call_packet` and `sp_call_resize_packet`.
    Packet,
    /// The start of what a helper lent earlier in the run, which is taken back. The helper gets its real
    /// address.
    EndedLoan,
    /// A function to call back. See `sp_call_back`.
    Callback,
    /// This and the rest are for a direct helper, which gets their real addresses. It is `size` bytes, or
    /// if that is 0 as many as the next argument says.
    Bytes,
    /// A key of the map that is an earlier argument. The program chooses the map, and so the size: give the
    /// least that will do as `size`, or ask `sp_call_size`.
    Key,
    /// The same for a value of that map.
    Value,
    /// The same for the entry's context, and through `sp_call_packet` its packet. A helper that `writes` it
    /// must leave its pointers alone.
    Context,
}

/// One parameter of a helper.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Parameter {
    /// Its kind.
    pub takes: Takes,
    /// The number of bytes. With a smaller key, value or context the call is out of bounds.
    pub size: u32,
    /// Whether the helper writes the bytes, the key, the value or the context.
    pub writes: bool,
}

/// What a helper returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Returns {
    /// A number, or an object if it `takes_objects`.
    Default,
    /// What its function returns.
    Number,
    /// That, or what it gives `sp_call_return`.
    Object,
    /// What it gives `sp_call_lend`. If it lends nothing, its function must return 0.
    Loan,
}

/// Where an argument of a callback comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Gets {
    /// It has no more.
    Nothing,
    /// From `sp_call_give_number`.
    Number,
    /// From `sp_call_give_loan`.
    Loan,
    /// It is one of the helper's own arguments, which that takes as a number. A pointer stays one.
    Passed,
}

/// One argument of a callback.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CallbackArgument {
    /// Where it comes from.
    pub gets: Gets,
    /// For `SP_GETS_PASSED`, the position among the helper's arguments.
    pub from: u8,
}

/// A function that programs may call.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Helper {
    /// The extern that it is, or NULL.
    pub name: *const c_char,
    /// If it has no name, the number by which it is called.
    pub number: u32,
    /// Makes `SP_TAKES_POINTER` the default of its parameters. Without pointers, calls are cheaper.
    pub takes_pointers: bool,
    /// Makes `SP_TAKES_OBJECT` and `SP_RETURNS_OBJECT` the defaults. All that an object reaches keeps its
    /// checks and the general layout.
    pub takes_objects: bool,
    /// It gets the instance's context and r1 to r5, where a pointer is a virtual address unless its
    /// parameter says otherwise. Its own instance is busy meanwhile.
    pub function: Option<
        unsafe extern "C" fn(context: *mut c_void, call: *mut Call, arguments: *const u64) -> u64,
    >,
    /// Has compiled code check the arguments itself and call the helper directly, which is far cheaper. It
    /// then takes only numbers, bytes, a map and the context, returns a number, and cannot allocate.
    pub direct: bool,
    /// What it takes.
    pub parameters: [Parameter; 5],
    /// What it returns.
    pub returns: Returns,
    /// What its callback takes, if it has one.
    pub callback: [CallbackArgument; 5],
}

type HelperFn = unsafe extern "C" fn(*mut c_void, *mut Call, *const u64) -> u64;

impl Helper {
    /// # Safety
    /// The name is null or a string.
    #[inline(never)]
    pub(crate) unsafe fn add_to(
        &self,
        helpers: &mut Helpers<'static, HelperContext>,
    ) -> Result<(), Failure> {
        let function = self.function.ok_or(Failure::Invalid("a helper has no function"))?;
        let name = match self.name.is_null() {
            true => HelperName::Number(self.number),
            // SAFETY: the caller's promise.
            false => HelperName::Extern(unsafe { text(self.name) }?),
        };
        let (parameters, returns) = (&self.parameters.map(|it| self.translate(it)), self.returns());
        let mut callbacks = (0..5).filter(|&at| self.parameters[at].takes == Takes::Callback);
        let (position, None) = (callbacks.next(), callbacks.next()) else {
            return Err(Failure::Invalid("a helper takes at most one callback"));
        };
        if self.direct {
            if position.is_some() || returns != described::Returns::Number {
                return Err(Failure::Invalid(
                    "a direct helper has no callback, and returns a number",
                ));
            }
            let demands =
                self.parameters.iter().any(Parameter::is_checked_here).then_some(self.parameters);
            return Ok(helpers.add_direct_described(
                name,
                parameters,
                move |outer, arguments| {
                    demands.as_ref().map_or(Ok(()), |demands| check(demands, arguments))?;
                    let (host, bits) = (outer.context.host, arguments.bits.as_ptr());
                    // SAFETY: the host gave the function and the context, and the rest outlives the call.
                    Call::directly(outer, arguments, |call| unsafe { function(host, call, bits) })
                },
            )?);
        }
        let arguments = self.callback.map(|it| match it.gets {
            Gets::Loan => described::CallbackArgument::Loan,
            Gets::Passed => described::CallbackArgument::Passed(it.from),
            _ => described::CallbackArgument::Number,
        });
        let count = self.callback.iter().take_while(|it| it.gets != Gets::Nothing).count();
        let callback = position.map(|position| (position, &arguments[..count]));
        let signature = Signature { parameters, returns, callback };
        Ok(helpers
            .add_described(name, &signature, move |outer, all| invoke(function, outer, all))?)
    }

    fn translate(&self, Parameter { takes, size, writes }: Parameter) -> described::Parameter {
        use described::Parameter as To;
        let bytes = if writes { To::Out } else { To::In };
        match takes {
            Takes::Default if self.takes_objects => To::Object,
            Takes::Default if self.takes_pointers => To::Pointer,
            Takes::Default | Takes::Number | Takes::Callback => To::Number,
            Takes::Map => To::Map,
            Takes::Pointer => To::Pointer,
            Takes::Object => To::Object,
            Takes::Packet => To::Packet,
            Takes::EndedLoan => To::EndedLoan,
            Takes::Bytes if size == 0 => bytes(Length::InNext),
            Takes::Bytes => bytes(Length::Fixed(size)),
            Takes::Key => bytes(Length::Key),
            Takes::Value => bytes(Length::Value),
            Takes::Context => To::Context,
        }
    }

    fn returns(&self) -> described::Returns {
        match self.returns {
            Returns::Default if self.takes_objects => described::Returns::Object,
            Returns::Default | Returns::Number => described::Returns::Number,
            Returns::Object => described::Returns::Object,
            Returns::Loan => described::Returns::Loan,
        }
    }
}

/// Calls a bridged helper.
fn invoke(
    function: HelperFn,
    outer: &mut stillpoint_bpf::Call<'_, HelperContext>,
    arguments: &[Argument],
) -> Result<Outcome, Trap> {
    let bits: [u64; 5] = core::array::from_fn(|at| match arguments[at] {
        Argument::Number(bits) => bits,
        Argument::Pointer(pointer) => pointer.bits(),
        Argument::Object(object) => object.bits(),
        Argument::Map(map) => map.index as u64,
        Argument::EndedLoan(loan) => loan.0.as_ptr().expose_provenance() as u64,
        _ => 0,
    });
    let reply = &mut Reply::default();
    // SAFETY: the host gave the function and the context, and the rest outlives the call.
    let result = Call::within(&mut outer.scope, (arguments, reply), |call| unsafe {
        function(outer.context.host, call, bits.as_ptr())
    });
    reply.deliver(result?, &mut outer.scope)
}

impl Parameter {
    /// Whether it asks for more than compiled code checks.
    fn is_checked_here(&self) -> bool {
        match self.takes {
            Takes::Key | Takes::Value => self.size != 0,
            Takes::Context => self.size != 0 || self.writes,
            _ => false,
        }
    }
}

/// Faults unless each key, value and context is as large, and as writable, as the helper demands.
fn check(demands: &[Parameter; 5], arguments: &DirectArguments) -> Result<(), Trap> {
    for (at, demand) in demands.iter().enumerate().filter(|(_, it)| it.is_checked_here()) {
        let context =
            arguments.context().filter(|_| demand.takes == Takes::Context && demand.writes);
        if arguments.size(at) < demand.size as usize {
            return Err(FaultKind::OutOfBounds.into());
        } else if context.is_some_and(|it| it.bytes_mut(0..0).is_none()) {
            return Err(FaultKind::ReadOnly.into());
        }
    }
    Ok(())
}
