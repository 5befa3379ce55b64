//! The host that generated programs are linked to.

use std::ptr::NonNull;

use stillpoint_bpf::{Call, Error, Handle, Helpers, Image, Loan, Object, Program, Ptr, Trap};

use crate::bpf::canary::{Fenced, FencedBytes};
use crate::bpf::generate::MIN_MEMORY;
use crate::guard::forbid_global;

/// The entry that reads a program's globals for the comparison.
pub const AUDIT: &str = "audit";

/// The context of the helpers that generated programs call.
pub struct Host {
    kept: Option<Handle>,
    pub(super) lendable: [FencedBytes; 2],
}

impl Default for Host {
    fn default() -> Host {
        Host { kept: None, lendable: [1, 2].map(|byte| FencedBytes::new(&[byte; MIN_MEMORY])) }
    }
}

fn helpers() -> Result<Helpers<'static, Host>, Error> {
    let mut helpers = Helpers::new(&Fenced);
    helpers.add(9, |_: &mut Call<Host>, _: u64, number: u32| number.rotate_left(5))?;
    helpers
        .add_named("host_new", |call: &mut Call<Host>, size: u64| call.scope.allocate(1, size))?;
    helpers.add_named("host_wrap", |call: &mut Call<Host>, object: Object| {
        let wrapper = call.scope.allocate(8, 1)?;
        call.scope.store(wrapper, object).map(|()| wrapper)
    })?;
    helpers.add_named("host_swap", |call: &mut Call<Host>, object: Object| {
        let Some(old) = call.context.kept.replace(call.scope.hold(object)?) else {
            return Ok(call.scope.number(0));
        };
        let object = call.scope.get(&old)?;
        call.scope.release(old).map(|()| object)
    })?;
    helpers.add_named("host_sum", |call: &mut Call<Host>, at: Ptr, len: u64| {
        call.scope
            .bytes(at, len)
            .map(|bytes| bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>())
    })?;
    helpers.add_named("host_fill", |call: &mut Call<Host>, at: Ptr, len: u64| {
        call.scope.bytes_mut(at, len).map(|bytes| bytes.fill(len as u8))
    })?;
    helpers.add_named(
        "host_lend",
        |call: &mut Call<Host>, which: usize| -> Result<Option<Loan>, Trap> {
            let Some(buffer) = call.context.lendable.get_mut(which) else { return Ok(None) };
            // SAFETY: the context outlives the call, and uses its buffers only after it.
            unsafe { call.scope.lend(NonNull::from(buffer.bytes()), true) }.map(Some)
        },
    )?;
    Ok(helpers)
}

/// A generated program with its helpers.
pub fn link(source: &str) -> Result<Program<'static, Host>, Error> {
    let has_audit = source.lines().any(|line| line.strip_suffix(':') == Some(AUDIT));
    let entries: &[_] = if has_audit { &["entry", AUDIT] } else { &[] };
    forbid_global(|| {
        Program::with_entries(&Image::from_assembly(source, &Fenced)?, &helpers()?, entries)
    })
}
