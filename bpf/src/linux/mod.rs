//! Linux's contexts and helpers, with the results and error numbers of Linux 6.12.
//!
//! A helper gives an [`Errno`] where Linux's does. It faults where Linux's verifier would have refused the
//! program: on a context or a map of the wrong type, for one. `docs/reference/linux.md` lists them all.

mod checksum;
mod clocks;
mod co_re;
mod control;
mod errno;
mod events;
mod fields;
mod frame;
mod kernel_memory;
mod maps;
mod members;
mod printk;
mod redirect;
mod refusals;
mod route;
mod settings;
mod skb;
mod standard;
mod text;
mod tunnel;
mod xdp;

pub use errno::Errno;
pub use kernel_memory::KernelMemory;
pub use redirect::{Redirect, Redirects};
pub use route::{NoRoute, Route, RouteQuery, Routes};
pub use skb::{SkBuff, TcAction};
pub use standard::Platform;
pub use tunnel::{Tunnel, Tunnels};
pub use xdp::Verdict;

use crate::host::Helpers;
use crate::model::Error;

impl<'a, C: Platform + 'a> Helpers<'a, C> {
    /// Registers the [standard](Self::add_standard) helpers, and all the others of Linux's that need no more
    /// of the host than a [`Platform`]: those for packets, tail calls, loops, events, maps, locks, clocks and text.
    ///
    /// ```
    /// # use stillpoint_bpf::*;
    /// # use stillpoint_alloc::System;
    /// # struct Host;
    /// # impl Platform for Host {
    /// #     fn now_ns(&mut self) -> u64 { 0 }
    /// #     fn print(&mut self, _: &[u8]) {}
    /// #     fn random(&mut self) -> u32 { 4 }
    /// # }
    /// let mut helpers = Helpers::new(&System);
    /// helpers.add_linux()?;
    /// // `bpf_xdp_adjust_tail(context, 6)`
    /// let image = Image::from_assembly(".section xdp\ngrow: mov r2, 6\ncall 65\nmov r0, 3\nexit", &System)?;
    /// let program = Program::new(&image, &helpers)?;
    /// let mut instance = Instance::new(&program, Host, &Limits::new())?;
    ///
    /// let mut buffer = [0; 100];
    /// let mut packet = Packet::new(&mut buffer, 0..60);
    /// let result = instance.call_frame(program.entry("grow").unwrap(), &mut packet)?;
    /// assert_eq!((Verdict::from_result(result), packet.bounds().end), (Verdict::Transmit, 66));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn add_linux(&mut self) -> Result<(), Error> {
        self.add_standard()?;
        self.without_callx(|helpers| {
            clocks::add(helpers)?;
            checksum::add(helpers)?;
            control::add(helpers)?;
            events::add(helpers)?;
            maps::add(helpers)?;
            skb::add(helpers)?;
            text::add(helpers)?;
            xdp::add(helpers)
        })
    }
}
