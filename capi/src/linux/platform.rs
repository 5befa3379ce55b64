//! Answers Linux's helpers with the functions of a host's `SpPlatform`.
//!
//! Each `unsafe` block calls one of those, with the context that the host gave for it.

#![allow(clippy::undocumented_unsafe_blocks)]

use core::ffi::{c_char, c_int, c_void};
use core::net::IpAddr;

use stillpoint_bpf::{self as bpf, Bytes, Errno, Helpers, NoRoute};

use crate::network::{Address, Redirect, RedirectTo, Route, RouteQuery};
use crate::platform::{HelperContext, Platform};

impl Platform {
    pub(crate) fn add_to(
        &self,
        helpers: &mut Helpers<'static, HelperContext>,
    ) -> Result<(), bpf::Error> {
        if self.linux_helpers { helpers.add_linux() } else { helpers.add_standard() }?;
        // A clock that stands still, or a random number that never changes, would give wrong results.
        let (boot, coarse) = (self.boot_ns.or(self.now_ns), self.coarse_ns.or(self.now_ns));
        let tai = self.tai_ns.or(boot);
        let clocks = [(5, self.now_ns), (118, coarse), (125, boot), (160, coarse), (208, tai)];
        clocks.iter().filter(|it| it.1.is_none()).for_each(|it| helpers.remove(it.0));
        if self.random.is_none() {
            helpers.remove(7);
        }
        // Nor is a program's output lost unless the host gives a function that drops it.
        if self.print.is_none() {
            helpers.remove(6);
            helpers.remove(177);
        }
        if self.write.or(self.print).is_none() {
            helpers.remove_named("__stillpoint_write");
        }
        if self.redirect.is_some() || self.send_copy.is_some() {
            helpers.add_redirects()?;
        }
        if self.redirect.is_none() {
            [23, 51, 152, 155].into_iter().for_each(|number| helpers.remove(number));
        }
        if self.send_copy.is_none() {
            helpers.remove(13);
        }
        self.route.map_or(Ok(()), |_| helpers.add_routes())?;
        self.read_kernel.map_or(Ok(()), |_| helpers.add_kernel_memory())?;
        if self.tunnels { helpers.add_tunnels() } else { Ok(()) }
    }
}

impl HelperContext {
    fn platform(&self) -> &Platform {
        // SAFETY: the instance holds its program.
        unsafe { &*self.platform }
    }

    fn ask<T: Default>(&self, function: Option<unsafe extern "C" fn(*mut c_void) -> T>) -> T {
        function.map(|function| unsafe { function(self.host) }).unwrap_or_default()
    }

    fn show(
        &self,
        function: Option<unsafe extern "C" fn(*mut c_void, *const c_char, usize)>,
        text: &[u8],
    ) {
        function
            .inspect(|function| unsafe { function(self.host, text.as_ptr().cast(), text.len()) });
    }
}

fn outcome(result: c_int) -> Result<(), Errno> {
    if result == 0 { Ok(()) } else { Err(Errno(result.unsigned_abs().min(4095) as u16)) }
}

impl bpf::Platform for HelperContext {
    fn now_ns(&mut self) -> u64 {
        self.ask(self.platform().now_ns)
    }

    fn print(&mut self, message: &[u8]) {
        self.show(self.platform().print, message);
    }

    fn write(&mut self, bytes: &[u8]) {
        self.show(self.platform().write.or(self.platform().print), bytes);
    }

    fn random(&mut self) -> u32 {
        self.ask(self.platform().random)
    }

    fn cpu(&mut self) -> u32 {
        self.platform().cpu.map_or(u32::MAX, |cpu| unsafe { cpu(self.host) })
    }

    fn boot_ns(&mut self) -> u64 {
        self.ask(self.platform().boot_ns.or(self.platform().now_ns))
    }

    fn coarse_ns(&mut self) -> u64 {
        self.ask(self.platform().coarse_ns.or(self.platform().now_ns))
    }

    fn tai_ns(&mut self) -> u64 {
        let Platform { tai_ns, boot_ns, now_ns, .. } = self.platform();
        self.ask(tai_ns.or(*boot_ns).or(*now_ns))
    }

    fn submitted(&mut self, map: usize, wakes: bool) {
        self.platform().submitted.inspect(|submitted| unsafe { submitted(self.host, map, wakes) });
    }
}

impl bpf::Redirects for HelperContext {
    fn redirect(&mut self, to: Option<bpf::Redirect>) {
        let none = Redirect::default();
        let to = match to {
            Some(bpf::Redirect::Device { index, is_ingress }) => {
                Redirect { to: RedirectTo::Device, device: index, is_ingress, ..none }
            }
            Some(bpf::Redirect::Peer { index }) => {
                Redirect { to: RedirectTo::Peer, device: index, ..none }
            }
            Some(bpf::Redirect::Neighbour { index, next_hop }) => {
                let next_hop = next_hop.map(Address::from).unwrap_or_default();
                Redirect { to: RedirectTo::Neighbour, device: index, next_hop, ..none }
            }
            Some(bpf::Redirect::Entry { map, key, value }) => {
                Redirect { to: RedirectTo::Entry, map: map.index, key, value, ..none }
            }
            Some(bpf::Redirect::Broadcast { map, excludes_ingress }) => {
                Redirect { to: RedirectTo::Broadcast, map: map.index, excludes_ingress, ..none }
            }
            _ => none,
        };
        self.platform().redirect.inspect(|redirect| unsafe { redirect(self.host, &to) });
    }

    fn send_copy(&mut self, frame: Bytes, index: u32, is_ingress: bool) -> Result<(), Errno> {
        let (send, start) =
            (self.platform().send_copy.ok_or(Errno::EOPNOTSUPP)?, frame.as_ptr().as_ptr());
        outcome(unsafe { send(self.host, start.cast(), frame.len(), index, is_ingress) })
    }
}

impl bpf::Routes for HelperContext {
    fn route(&mut self, query: &bpf::RouteQuery) -> Result<bpf::Route, NoRoute> {
        use NoRoute::*;

        let &bpf::RouteQuery { protocol, flow, device, is_output, is_direct, mark, .. } = query;
        let (source, destination, ports) =
            (query.source.into(), query.destination.into(), query.ports.into());
        let (has_table, table) = query.table.map_or((false, 0), |table| (true, table));
        let query = RouteQuery {
            source,
            destination,
            protocol,
            ports,
            flow,
            device,
            is_output,
            is_direct,
            has_table,
            table,
            mark,
        };
        let (ask, mut route) = (self.platform().route.ok_or(NotForwarded)?, Route::default());
        let reasons = [
            Blackhole,
            Unreachable,
            Prohibited,
            NotForwarded,
            ForwardingDisabled,
            NeedsEncapsulation,
        ];
        match unsafe { ask(self.host, &query, &mut route) } {
            0 => {}
            ..0 => return Err(NoDevice),
            other => {
                return Err(reasons
                    .into_iter()
                    .find(|&it| it as c_int == other)
                    .unwrap_or(NotForwarded));
            }
        }
        let Route { device, metric, mtu, source_mac, .. } = route;
        let (gateway, source) = (route.gateway.get(), route.source.get());
        let destination_mac = route.has_neighbour.then_some(route.destination_mac);
        let device_mtu = route.device_mtu.max(mtu);
        Ok(bpf::Route {
            device,
            gateway,
            source,
            metric,
            mtu,
            device_mtu,
            source_mac,
            destination_mac,
        })
    }
}

impl bpf::KernelMemory for HelperContext {
    fn read(&mut self, address: u64, to: &mut [u8]) -> Result<(), Errno> {
        let read = self.platform().read_kernel.ok_or(Errno::EFAULT)?;
        outcome(unsafe { read(self.host, address, to.as_mut_ptr().cast(), to.len()) })
    }
}

impl bpf::Tunnels for HelperContext {
    fn tunnel(&mut self) -> &mut Option<bpf::Tunnel> {
        // SAFETY: it is reached only through this context.
        unsafe { &mut *self.tunnel }
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => {
                Address { version: 4, bytes: (u128::from(address.to_bits()) << 96).to_be_bytes() }
            }
            IpAddr::V6(address) => Address { version: 6, bytes: address.octets() },
        }
    }
}

impl Address {
    pub(super) fn get(self) -> Option<IpAddr> {
        match (self.version, self.bytes) {
            (4, [a, b, c, d, ..]) => Some([a, b, c, d].into()),
            (6, bytes) => Some(bytes.into()),
            _ => None,
        }
    }
}
