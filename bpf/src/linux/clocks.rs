//! Whether a program can tell the time.

use crate::host::Program;
use crate::model::{Callee, Inst};

/// The numbers of the helpers that read a clock of the [`Platform`](super::Platform).
const CLOCKS: [u32; 5] = [5, 118, 125, 160, 208];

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
