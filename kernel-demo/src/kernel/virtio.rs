//! Finds virtio devices on QEMU's `microvm` machine, and lends their drivers memory.

use core::ops::Range;
use core::ptr::NonNull;

use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::transport::{DeviceType, Transport};
use virtio_drivers::{BufferDirection, Hal, PhysAddr};

use crate::memory::FramePool;

/// The registers of the machine's eight slots for devices.
pub const REGISTERS: Range<u64> = 0xfeb0_0000..0xfeb0_1000;
const SLOT_SIZE: usize = 512;

/// The way to one device.
pub type DeviceSlot = MmioTransport<'static>;

/// The devices that the kernel drives.
#[derive(Default)]
pub struct Devices {
    pub console: Option<DeviceSlot>,
    pub network: Option<DeviceSlot>,
}

/// Looks in every slot.
///
/// # Safety
/// This is called once, so that each device has one driver.
pub unsafe fn probe() -> Devices {
    let mut devices = Devices::default();
    for header in REGISTERS.step_by(SLOT_SIZE).filter_map(|at| NonNull::new(at as *mut _)) {
        // SAFETY: `memory` maps the registers for good, and nothing else touches them.
        let Ok(slot) = (unsafe { MmioTransport::new(header, SLOT_SIZE) }) else { continue };
        match slot.device_type() {
            DeviceType::Console => devices.console = Some(slot),
            DeviceType::Network => devices.network = Some(slot),
            _ => {}
        }
    }
    devices
}

/// Memory for devices, to which an address means what it does to the kernel.
pub struct Dma;

// SAFETY: frames are zeroed, aligned and exclusive, and all memory is mapped one to one.
unsafe impl Hal for Dma {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let first = FramePool::take(pages).expect("there are free frames at boot");
        (first.as_ptr() as PhysAddr, first)
    }

    unsafe fn dma_dealloc(_: PhysAddr, first: NonNull<u8>, pages: usize) -> i32 {
        // SAFETY: the driver gives back what `dma_alloc` gave it.
        unsafe { FramePool::give_back(first, pages) };
        0
    }

    unsafe fn mmio_phys_to_virt(address: PhysAddr, _: usize) -> NonNull<u8> {
        NonNull::new(address as *mut u8).expect("no device is at address 0")
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        buffer.cast::<u8>().as_ptr() as PhysAddr
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}
