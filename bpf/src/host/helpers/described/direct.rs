//! Direct helpers whose parameters are data. The `unsafe` relies on the invariants of
//! [`direct`](crate::host::helpers::direct).

#![allow(unsafe_code)]

use core::fmt;

use crate::host::helpers::direct::{Registers, enter};
use crate::host::{ContextRef, DirectCall};
use crate::model::{
    DirectFrame, DirectReply, HelperSignature, Parameter, Returns, Route, Trap, direct_abi,
};

/// The arguments of a direct helper, which have been checked.
pub struct DirectArguments<'c> {
    /// A number as it is, bytes and the context as their real addresses, a map as its
    /// [index](crate::MapId::index), and 0 for the rest.
    pub bits: [u64; 5],
    registers: Registers<'c>,
    parameters: &'c [Option<Parameter>; 5],
}

impl<'c> DirectArguments<'c> {
    /// How many bytes are at the address that is the argument at `position`, or 0 if that is none. The program
    /// chooses the map and the host the context, so look before using a key, a value or the context.
    pub fn size(&self, position: usize) -> usize {
        match self.parameters.get(position) {
            // SAFETY: Signature.
            Some(&Some(Parameter::In(length) | Parameter::Out(length))) => unsafe {
                self.registers.bytes(position, length).len()
            },
            Some(Some(Parameter::Context)) => self.context().map_or(0, |it| it.bytes().len()),
            _ => 0,
        }
    }

    /// The context, if the helper takes that.
    pub fn context(&self) -> Option<ContextRef<'c>> {
        // SAFETY: Signature.
        self.parameters
            .contains(&Some(Parameter::Context))
            .then(|| unsafe { self.registers.context() })
    }
}

impl fmt::Debug for DirectArguments<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DirectArguments").finish_non_exhaustive()
    }
}

/// What the binding of such a helper has.
pub(super) struct DescribedFunction<F> {
    function: F,
    parameters: [Option<Parameter>; 5],
    /// The position of the map, or else 0.
    map: usize,
}

impl<F> DescribedFunction<F> {
    /// Gives its signature too, whose thunk expects to find it in its binding.
    pub fn new<C>(parameters: &[Parameter], function: F) -> (HelperSignature, Self)
    where
        F: Fn(&mut DirectCall<C>, &DirectArguments) -> Result<u64, Trap>,
    {
        direct_abi! {
            [unsafe] fn thunk<C, F>(frame: &DirectFrame, a: u64, b: u64, c: u64, d: u64, e: u64) -> DirectReply
            where
                F: Fn(&mut DirectCall<C>, &DirectArguments) -> Result<u64, Trap>,
            {
                // SAFETY: Binding, and Signature, which was made from the same parameters as the function.
                unsafe {
                    enter::<C, DescribedFunction<F>>(frame, [a, b, c, d, e], &[], |it, call, registers| {
                        (it.function)(call, &it.arguments(registers))
                    })
                }
            }
        }
        let signature =
            HelperSignature::new(parameters, Returns::Number, Route::Direct(thunk::<C, F>));
        let map = signature.map_position().unwrap_or(0);
        (signature, DescribedFunction { function, parameters: signature.parameters, map })
    }

    /// # Safety
    /// Signature, for this helper.
    #[inline(always)]
    unsafe fn arguments<'c>(&'c self, registers: &Registers<'c>) -> DirectArguments<'c> {
        let registers = Registers { map: self.map, ..*registers };
        // SAFETY: Signature.
        let bits = core::array::from_fn(|at| unsafe {
            match self.parameters[at] {
                None => 0,
                Some(Parameter::Map) => (*registers.slot()).index as u64,
                Some(Parameter::Context) => {
                    registers.context().bytes().as_ptr().as_ptr().expose_provenance() as u64
                }
                Some(_) => registers.bits[at],
            }
        });
        DirectArguments { bits, registers, parameters: &self.parameters }
    }
}
