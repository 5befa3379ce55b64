//! The helpers that tell the time, and whether a program can call one.

use super::Platform;
use crate::host::{DirectCall, Helpers, Program};
use crate::model::{Callee, Error, Inst, linux_helper};

/// Those that [`add`] registers, and the one among the standard helpers.
const CLOCKS: [u32; 5] = [
    linux_helper!(jiffies64),
    linux_helper!(ktime_get_boot_ns),
    linux_helper!(ktime_get_coarse_ns),
    linux_helper!(ktime_get_tai_ns),
    linux_helper!(ktime_get_ns),
];

/// The length of a jiffy, which is Debian's.
const TICK_NS: u64 = 4_000_000;

pub(super) fn add<'a, C: Platform + 'a>(helpers: &mut Helpers<'a, C>) -> Result<(), Error> {
    helpers.add_direct(linux_helper!(jiffies64), |call: &mut DirectCall<C>| {
        call.context.coarse_ns() / TICK_NS
    })?;
    helpers.add_direct(linux_helper!(ktime_get_boot_ns), |call: &mut DirectCall<C>| {
        call.context.boot_ns()
    })?;
    helpers.add_direct(linux_helper!(ktime_get_coarse_ns), |call: &mut DirectCall<C>| {
        call.context.coarse_ns()
    })?;
    helpers.add_direct(linux_helper!(ktime_get_tai_ns), |call: &mut DirectCall<C>| {
        call.context.tai_ns()
    })
}

impl<C> Program<'_, C> {
    /// Whether it may call one of Linux's helpers that give the time. Any call through a register may.
    pub fn reads_clocks(&self) -> bool {
        self.code.insts.values().iter().any(|inst| match *inst {
            Inst::Call(Callee::Helper(helper)) => {
                self.code.helpers[helper].number.is_some_and(|number| CLOCKS.contains(&number))
            }
            Inst::Call(Callee::Register(_)) => true,
            _ => false,
        })
    }
}
