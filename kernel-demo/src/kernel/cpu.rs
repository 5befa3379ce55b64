//! Segments, exceptions and interrupts.
//!
//! Programs never cause exceptions, because their checks are in their code. So every exception is
//! a bug in the kernel or the compiler, and panics. Interrupts only wake a CPU, flush its TLB and let
//! the clock cancel a program; they wait for no lock that is held with interrupts on.

use core::arch::naked_asm;
use core::array;

use pic8259::ChainedPics;
use spin::mutex::SpinMutex;
use spin::once::Once;
use stillpoint_kernel::wire::MAX_CPUS;
use x86_64::VirtAddr;
use x86_64::instructions::segmentation::{CS, SS, Segment};
use x86_64::instructions::{interrupts, tables};
use x86_64::registers::control::Cr2;
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::idt::{Entry, HandlerFunc};
use x86_64::structures::tss::TaskStateSegment;

use crate::memory::PAGE;
use crate::{apic, clock, dispatch, sleep, smp, stack};

/// The exceptions come first in the IDT, and the 16 lines of the PICs follow. The rest is the APIC's.
const EXCEPTIONS: u8 = 32;
const LAST_LINE: u8 = EXCEPTIONS + 15;
const VECTORS: usize = apic::IPI_VECTOR as usize + 1;
const PAGE_FAULT: u64 = 14;

/// Indices in the interrupt stack table.
const EXCEPTION_STACK: u16 = 0;
const INTERRUPT_STACK: u16 = 1;

/// The distance between two entries of [`exception_entries`].
const ENTRY_SIZE: usize = 16;

static TSS: [Once<TaskStateSegment>; MAX_CPUS] = [const { Once::new() }; MAX_CPUS];
static GDT: [Once<GlobalDescriptorTable>; MAX_CPUS] = [const { Once::new() }; MAX_CPUS];
static IDT: Once<[Entry<HandlerFunc>; VECTORS]> = Once::new();
// SAFETY: the lines get the vectors after the exceptions, which the IDT gives to them.
static PICS: SpinMutex<ChainedPics> =
    SpinMutex::new(unsafe { ChainedPics::new_contiguous(EXCEPTIONS) });

/// Makes this CPU number `cpu`, and loads its GDT, its TSS and the IDT.
#[inline(never)]
pub fn init(cpu: usize) {
    smp::identify(cpu);
    let tss = TSS[cpu].call_once(|| {
        let (mut tss, stacks) = (TaskStateSegment::new(), stack::of(cpu));
        tss.interrupt_stack_table[usize::from(EXCEPTION_STACK)] = stacks.exception.top();
        tss.interrupt_stack_table[usize::from(INTERRUPT_STACK)] = stacks.interrupt.top();
        tss
    });
    let mut gdt = GlobalDescriptorTable::new();
    let code = gdt.append(Descriptor::kernel_code_segment());
    let data = gdt.append(Descriptor::kernel_data_segment());
    let task = gdt.append(Descriptor::tss_segment(tss));
    GDT[cpu].call_once(|| gdt).load();
    // SAFETY: the selectors name descriptors of the right kinds in the table just loaded.
    unsafe {
        CS::set_reg(code);
        SS::set_reg(data);
        tables::load_tss(task);
    }

    let idt = IDT.call_once(|| array::from_fn(gate));
    let limit = (size_of_val(idt) - 1) as u16;
    // SAFETY: the table is a static, and all its gates are valid.
    unsafe { tables::lidt(&DescriptorTablePointer { base: VirtAddr::from_ptr(idt), limit }) };
}

fn gate(vector: usize) -> Entry<HandlerFunc> {
    let (entry, stack) = if vector < usize::from(EXCEPTIONS) {
        let first = VirtAddr::from_ptr(exception_entries as *const ()).align_up(ENTRY_SIZE as u64);
        (first + (vector * ENTRY_SIZE) as u64, EXCEPTION_STACK)
    } else if vector <= usize::from(LAST_LINE) {
        (VirtAddr::from_ptr(interrupt_entry::<false> as *const ()), INTERRUPT_STACK)
    } else {
        (VirtAddr::from_ptr(interrupt_entry::<true> as *const ()), INTERRUPT_STACK)
    };
    let mut gate = Entry::missing();
    // SAFETY: the entries below follow the CPU's convention. Interrupts do not nest and exceptions
    // do not return, so neither stack is entered while a frame on it is still needed.
    unsafe { gate.set_handler_addr(entry).set_stack_index(stack) };
    gate
}

/// Lets the other CPUs interrupt this one, and the timer and the devices too if it is the first.
pub fn enable_interrupts() {
    apic::enable();
    if smp::current() == 0 {
        apic::connect_pics();
        let mut pics = PICS.lock();
        // SAFETY: the IDT is loaded.
        unsafe {
            pics.initialize();
            pics.write_masks(0, 0);
        }
    }
    interrupts::enable();
}

/// One entry for each exception, which passes its vector and the faulting address of code.
#[unsafe(naked)]
extern "C" fn exception_entries() {
    naked_asm!(
        ".set exception_vector, 0",
        ".rept {count}",
        ".balign {size}",
        "mov $exception_vector, %edi",
        "jmp 2f",
        ".set exception_vector, exception_vector + 1",
        ".endr",
        // The stack was aligned, and the CPU pushed five words or, with an error code, six.
        "2: or $8, %rsp",
        "mov (%rsp), %rsi",
        "and $-16, %rsp",
        "cld",
        "call {exception}",
        count = const EXCEPTIONS,
        size = const ENTRY_SIZE,
        exception = sym exception,
        options(att_syntax),
    )
}

extern "C" fn exception(vector: u64, rip: u64) -> ! {
    if vector != PAGE_FAULT {
        panic!("exception {vector} at rip {rip:#x}");
    }
    let address = Cr2::read_raw();
    let page = VirtAddr::new_truncate(address).align_down(PAGE as u64);
    let guards = stack::of(smp::current()).guards();
    let cause = if guards.contains(&page) { "stack overflow" } else { "page fault" };
    panic!("{cause} at rip {rip:#x}, touching {address:#x}");
}

/// Saves what a function may change, SSE state included where the kernel is built to use it.
#[unsafe(naked)]
extern "C" fn interrupt_entry<const IS_IPI: bool>() {
    naked_asm!(
        ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
        "push \\register",
        ".endr",
        "cld",
        ".if {sse}",
        "sub rsp, 512",
        "fxsave64 [rsp]",
        ".endif",
        "call {interrupt}",
        ".if {sse}",
        "fxrstor64 [rsp]",
        "add rsp, 512",
        ".endif",
        ".irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax",
        "pop \\register",
        ".endr",
        "iretq",
        sse = const cfg!(target_feature = "sse2") as u8,
        interrupt = sym interrupt::<IS_IPI>,
    )
}

/// Serves every line alike: the CPU that is woken asks the devices what happened.
extern "C" fn interrupt<const IS_IPI: bool>() {
    sleep::wake(smp::current());
    if IS_IPI {
        smp::flush_if_asked();
        apic::end_interrupt();
    } else {
        clock::tick();
        sleep::wake(dispatch::stand_in());
        // SAFETY: naming the last line ends the interrupt at both controllers, and one that has none
        // in service ignores that.
        unsafe { PICS.lock().notify_end_of_interrupt(LAST_LINE) };
    }
}
