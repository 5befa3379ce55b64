//! What an instance or a pool borrows: its program, and the maps that the host supplies.

use core::ffi::{c_char, c_void};

use stillpoint_bpf::MapBinder;
use stillpoint_mem::{Memory, Vec};

use crate::host_map::HostMap;
use crate::map::NO_SUCH_MAP;
use crate::memory::Allocator;
use crate::platform::HelperContext;
use crate::program::{Program, ProgramHold};
use crate::shared_map::{Inner, MapHold, SharedMap};
use crate::status::Failure;
use crate::text;

/// A map that the host supplies, in place of one that an instance would make.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct MapBinding {
    /// The program's name for it, or NULL.
    pub name: *const c_char,
    /// If it has no name, its index among the program's maps.
    pub index: usize,
    /// A shared map, with the declared type and sizes, and values for as many CPUs as the instance has.
    pub shared: *mut SharedMap,
    /// Or else a map of the host's own. It is copied.
    pub own: *const HostMap,
}

enum Supply {
    Nothing,
    Shared(MapHold),
    Own(HostMap),
}

/// All that an instance or a pool borrows, which is dropped after it.
pub(crate) struct Supplies {
    /// By the map's index, or empty. It borrows the program's allocator.
    maps: Vec<'static, Supply>,
    pub program: ProgramHold,
}

impl Supplies {
    /// # Safety
    /// The program and the bindings are as the header says.
    #[inline(never)]
    pub unsafe fn new(program: *mut Program, bindings: &[MapBinding]) -> Result<Self, Failure> {
        // SAFETY: the caller's promise. The hold keeps the allocator.
        unsafe {
            let (maps, linked) =
                (Vec::new(Memory::new(&(*program).allocator)), (*program).linked());
            let mut supplies = Supplies { maps, program: ProgramHold::new(program) };
            supplies
                .maps
                .extend(linked.maps().filter(|_| !bindings.is_empty()).map(|_| Supply::Nothing))?;
            for binding in bindings {
                let index =
                    match (!binding.name.is_null()).then(|| text(binding.name)).transpose()? {
                        Some(name) => linked.maps().position(|(known, _)| known == name),
                        None => Some(binding.index),
                    };
                let supply = index.and_then(|index| supplies.maps.get_mut(index));
                *supply
                    .ok_or(Failure::Invalid("a binding is for a map that the program lacks"))? =
                    match (binding.shared.is_null(), binding.own.as_ref()) {
                        (false, None) => Supply::Shared(MapHold::new(binding.shared)),
                        (true, Some(own)) => Supply::Own(*own),
                        _ => {
                            return Err(Failure::Invalid(
                                "a binding has one of `shared` and `own`",
                            ));
                        }
                    };
            }
            Ok(supplies)
        }
    }

    pub fn bind(&self, binder: &mut MapBinder<'_, 'static>) -> Result<(), stillpoint_bpf::Error> {
        match self.maps.get(binder.index()) {
            Some(Supply::Shared(map)) => binder.share(map.get()),
            Some(Supply::Own(map)) => binder.plug(map.with(binder.definition())),
            _ => Ok(()),
        }
    }

    /// Gives the host the map `name`: the one that it supplied, or else `built_in`, which its instances have.
    ///
    /// # Safety
    /// `out` can be written.
    pub unsafe fn share(
        &self,
        name: &str,
        out: *mut *mut SharedMap,
        built_in: Inner,
    ) -> Result<(), Failure> {
        let index = self.program.linked().maps().position(|(known, _)| known == name);
        // SAFETY: the caller's promise, and the program is held.
        unsafe {
            if let Some(Supply::Shared(map)) = self.maps.get(index.ok_or(NO_SUCH_MAP)?) {
                out.write(map.hand_out());
                return Ok(());
            }
            let origin = Some(self.program.clone());
            SharedMap::create(self.program.allocator, origin, out, |_| Ok(built_in))
        }
    }

    pub fn allocator(&self) -> Allocator {
        self.program.allocator
    }

    pub fn context(&self, host: *mut c_void, seat: usize) -> HelperContext {
        HelperContext::new(host, &raw const self.program.platform, seat)
    }
}
