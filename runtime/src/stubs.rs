//! The assembly between the host and compiled code: the entry stub and the context's four hooks.
//!
//! Every hook saves the registers in an [`ExitFrame`] and may resume from it, so Rust unwinds by editing
//! that record. No table says where a host frame keeps a register, and none needs to.
//!
//! ```text
//! | the host's frames        |
//! | entry stub               |  <- EntryFrame::frame
//! | compiled frames          |  each with its caller's rbp at [rbp]
//! | return address           |  <- ExitFrame::general[RSP]
//! | the compiled frame's rbp |  <- the hook's rbp
//! | ExitFrame                |  <- Thread::exit
//! | a host function          |  may call again, with a new EntryFrame
//! ```
//!
//! Each stub has a second form, `THUNKS`, whose returns and indirect calls go through retpolines. With
//! `--cfg stillpoint_kbuild` both forms go through Linux's thunks instead.
//!
//! Each also makes and leaves an ordinary frame, so that profilers, and Linux's objtool, can follow it with no
//! hints. objtool knows a saved register only by a move to or from `[rsp + offset]`, and takes any other load of
//! `rbp` for one that keeps the frame.

#![allow(unexpected_cfgs, reason = "`stillpoint_kbuild` goes with the compiler's flags for Linux")]

use core::arch::{asm, naked_asm};
use core::mem::offset_of;

use stillpoint_codegen::context::Context;
use stillpoint_codegen::x64::Reg;

use crate::Thread;
use crate::call::{
    EntryFrame, Registers, Results, on_fault, on_host_return, on_poll, on_transition_return,
};
use crate::invalidation::on_invalidated;
use crate::walk::FrameLink;
use crate::world::STOPPED;

/// The registers of compiled code where it called out.
#[repr(C)]
pub(crate) struct ExitFrame {
    /// By [`Reg::index`]. The stack pointer points at the return address.
    pub general: [usize; 16],
    /// A host without SSE leaves those registers alone, so they need no saving.
    #[cfg(target_feature = "sse2")]
    pub sse: [[u64; 2]; 16],
}

impl ExitFrame {
    /// Where the record at `exit` keeps `reg`.
    #[inline]
    pub fn home(exit: *mut ExitFrame, reg: Reg) -> Option<*mut usize> {
        let offset = match reg.index() {
            index @ ..16 => offset_of!(ExitFrame, general) + 8 * index,
            #[cfg(target_feature = "sse2")]
            index => offset_of!(ExitFrame, sse) + 16 * (index - 16),
            #[cfg(not(target_feature = "sse2"))]
            _ => return None,
        };
        Some(exit.wrapping_byte_add(offset).cast())
    }

    pub fn stack_pointer(&self) -> *mut usize {
        core::ptr::with_exposed_provenance_mut(self.general[Reg::RSP.index()])
    }

    /// The link to the frame that called out, given where it will go on.
    pub fn link(&self, return_address: usize) -> FrameLink {
        FrameLink { frame_pointer: self.general[Reg::RBP.index()], return_address }
    }

    /// Makes the hook return through the address at `slot`, into the frame at `frame_pointer`.
    pub fn resume_at(&mut self, slot: usize, frame_pointer: usize) {
        self.general[Reg::RSP.index()] = slot;
        self.general[Reg::RBP.index()] = frame_pointer;
    }
}

/// Repeats an instruction for each SSE register number `\n`, if the host has them.
#[cfg(target_feature = "sse2")]
macro_rules! for_sse {
    ($numbers:literal, $instruction:literal) => {
        concat!(".irp n,", $numbers, "\n", $instruction, "\n.endr\n")
    };
}

#[cfg(not(target_feature = "sse2"))]
macro_rules! for_sse {
    ($numbers:literal, $instruction:literal) => {
        concat!("/* ", $instruction, " */\n")
    };
}

/// Repeats an instruction for each general register `\r`, with its offset in an [`ExitFrame`] as `.Lat`.
macro_rules! for_general {
    ($registers:literal, $instruction:literal) => {
        concat!(
            ".set .Lat, 0\n",
            ".irp r,rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15\n",
            concat!(".irp wanted,", $registers, "\n"),
            concat!(".ifc \\r,\\wanted\n", $instruction, "\n.endif\n"),
            ".endr\n.set .Lat, .Lat + 8\n.endr\n",
        )
    };
}

/// The operand `{thunks}` of a stub in this form.
const fn uses_thunks(form: bool) -> u8 {
    (form || cfg!(stillpoint_kbuild)) as u8
}

/// Returns. The `int3` stops straight-line speculation.
macro_rules! ret {
    () => {
        ".if {thunks}\n jmp {return_thunk}\n .else\n ret\n .endif\n int3\n"
    };
}

/// Calls the function in `r11`.
macro_rules! call_r11 {
    () => {
        ".if {thunks}\n call {indirect_thunk}\n .else\n call r11\n .endif\n"
    };
}

/// A return to the address that `$redirect` leaves on the stack. The processor predicts a return to
/// the call here instead, and so speculates in a loop that does nothing.
#[cfg(not(stillpoint_kbuild))]
macro_rules! retpoline {
    ($name:ident, $redirect:literal) => {
        #[unsafe(naked)]
        unsafe extern "sysv64" fn $name() {
            naked_asm!("call 3f", "2: pause", "lfence", "jmp 2b", "3:", $redirect, "ret", "int3")
        }
    };
}

#[cfg(not(stillpoint_kbuild))]
retpoline!(return_thunk, "lea rsp, [rsp + 8]");
#[cfg(not(stillpoint_kbuild))]
retpoline!(indirect_thunk, "mov [rsp], r11");

// Linux's module loader rewrites each use of these, to what the processor needs.
#[cfg(stillpoint_kbuild)]
unsafe extern "sysv64" {
    #[link_name = "__x86_return_thunk"]
    fn return_thunk();
    #[link_name = "__x86_indirect_thunk_r11"]
    fn indirect_thunk();
}

/// Makes a frame with an [`ExitFrame`] in it, leaves `rbx` pointing at it, and aligns the stack.
macro_rules! save {
    () => {
        concat!(
            "endbr64\n",
            "push rbp\n",
            "mov rbp, rsp\n",
            "sub rsp, {exit_size}\n",
            for_general!(
                "rax,rcx,rdx,rbx,rsi,rdi,r8,r9,r10,r11,r12,r13,r14",
                "mov [rsp + .Lat], \\r"
            ),
            for_sse!("0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "movups [rsp+{sse}+16*\\n], xmm\\n"),
            "mov rbx, [rbp]\n",
            for_general!("rbp", "mov [rsp + .Lat], rbx"),
            "lea rbx, [rbp + 8]\n",
            for_general!("rsp", "mov [rsp + .Lat], rbx"),
            "mov rbx, rsp\n",
            "and rsp, -16\n",
        )
    };
}

/// Calls `{handler}` with the thread and the [`ExitFrame`] at `rbx`, and resumes from that.
///
/// Its stack pointer is at a return address, the hook's own or an outer one. The word below that is dead, and
/// above the record. With the `rbp` to resume with in it, it is a frame that the hook leaves in place of its own.
macro_rules! handle_and_resume {
    () => {
        concat!(
            "mov rdi, r15\n",
            "mov rsi, rbx\n",
            "call {handler}\n",
            "mov rsp, rbx\n",
            for_general!("rsp", "mov rbp, [rbx + .Lat]"),
            "sub rbp, 8\n",
            for_general!("rbp", "mov rax, [rbx + .Lat]"),
            "mov [rbp], rax\n",
            for_sse!("0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", "movups xmm\\n, [rsp+{sse}+16*\\n]"),
            for_general!(
                "rax,rcx,rdx,rbx,rsi,rdi,r8,r9,r10,r11,r12,r13,r14",
                "mov \\r, [rsp + .Lat]"
            ),
            "leave\n",
            ret!(),
        )
    };
}

/// Pushes the `r10` bytes at `r12`, and keeps the stack aligned.
macro_rules! push_stack_arguments {
    () => {
        "test r10, r10
         jz 3f
         sub rsp, r10
         and rsp, -16
      2: mov r13, [r12 + r10 - 8]
         mov [rsp + r10 - 8], r13
         sub r10, 8
         ja 2b
      3:\n"
    };
}

/// Publishes the [`ExitFrame`] at `rbx`, and passes on the stack arguments above it.
macro_rules! prepare_host_call {
    () => {
        concat!("mov [r15 + {exit}], rbx\n", "lea r12, [rbp + 16]\n", push_stack_arguments!(),)
    };
}

/// Puts a host function's results in the [`ExitFrame`] at `rbx`.
macro_rules! save_results {
    () => {
        concat!(
            for_general!("rax,rcx,rdx,rsi", "mov [rbx + .Lat], \\r"),
            for_sse!("0,1,2,3", "movups [rbx + {sse} + 16 * \\n], xmm\\n"),
        )
    };
}

macro_rules! hook {
    ($(#[$doc:meta])* $name:ident => $handler:ident, [$($before:expr),*], $($operands:tt)*) => {
        $(#[$doc])*
        #[unsafe(naked)]
        unsafe extern "sysv64" fn $name<const THUNKS: bool>() {
            naked_asm!(
                save!(),
                $($before,)*
                handle_and_resume!(),
                exit_size = const size_of::<ExitFrame>(),
                sse = const offset_of!(ExitFrame, general) + size_of::<[usize; 16]>(),
                handler = sym $handler,
                thunks = const uses_thunks(THUNKS),
                return_thunk = sym return_thunk,
                $($operands)*
            )
        }
    };
}

const _: () = assert!(offset_of!(ExitFrame, general) == 0);

hook!(poll_hook => on_poll, [],);
hook!(fault_hook => on_fault, [],);
hook!(invalidated_hook => on_invalidated, [],);

/// What a return into an invalidated frame reaches instead. The word that it pushes takes the place of the
/// return address, so that the hook finds the stack as the others do. It is rare, and always uses thunks.
#[unsafe(naked)]
pub(crate) unsafe extern "sysv64" fn invalidated_return() {
    naked_asm!(
        "2: endbr64",
        "push rax",
        "jmp {hook}",
        "int3",
        // objtool would take this for a function that is called, and that leaves a word on the stack.
        ".if {kbuild}",
        ".pushsection .discard.func_stack_frame_non_standard, \"aw\"",
        ".long 2b - .",
        ".popsection",
        ".endif",
        hook = sym invalidated_hook::<true>,
        kbuild = const cfg!(stillpoint_kbuild) as u8,
    )
}

hook! {
    /// Unless the host function raised or threw, this returns without running any Rust.
    exit_hook => on_host_return,
    [
        prepare_host_call!(),
        call_r11!(),
        "cmp byte ptr [r15 + {has_pending}], 0",
        "jne 4f",
        "mov qword ptr [r15 + {exit}], 0",
        "mov rsp, rbx",
        for_general!("rbx,r12,r13,r14", "mov \\r, [rsp + .Lat]"),
        "leave",
        ret!(),
        "4:",
        save_results!()
    ],
    exit = const offset_of!(Thread, exit),
    has_pending = const offset_of!(Thread, has_pending),
    indirect_thunk = sym indirect_thunk,
}

hook! {
    /// A plain store releases the record to other threads, as x86 does not reorder stores.
    transition_hook => on_transition_return,
    [prepare_host_call!(), "mov byte ptr [r15 + {state}], {STOPPED}", call_r11!(), save_results!()],
    exit = const offset_of!(Thread, exit),
    state = const offset_of!(Thread, state),
    STOPPED = const STOPPED,
    indirect_thunk = sym indirect_thunk,
}

/// Calls the function of `entry` with `thread` as its context.
///
/// A trap comes back through the same return address with only `rbp` restored, so nothing after
/// the call relies on another register.
#[unsafe(naked)]
pub(crate) unsafe extern "sysv64" fn enter<const THUNKS: bool>(
    thread: *const Thread,
    entry: *const EntryFrame<'_>,
    registers: *mut Registers,
) {
    naked_asm!(
        "endbr64",
        "push rbp",
        "mov rbp, rsp",
        ".irp r,rbx,r12,r13,r14,r15,rdx",
        "push \\r",
        ".endr",
        "mov r15, rdi",
        "mov rbx, rdx",
        "mov r12, [rbx + {stack}]",
        "mov r10, [rbx + {stack_bytes}]",
        push_stack_arguments!(),
        "mov [rsi + {frame}], rbp",
        "lea rax, [rsp - 8]",
        "mov [rsi + {return_slot}], rax",
        "mov r11, [rsi + {function}]",
        ".set .Lat, {general}",
        ".irp r,rdi,rsi,rdx,rcx,r8,r9",
        "mov \\r, [rbx + .Lat]",
        ".set .Lat, .Lat + 8",
        ".endr",
        for_sse!("0,1,2,3,4,5,6,7", "movups xmm\\n, [rbx + {sse} + 16 * \\n]"),
        call_r11!(),
        "lea rsp, [rbp - 48]",
        "pop rbx",
        ".set .Lat, {general_results}",
        ".irp r,rax,rdx,rcx,rsi",
        "mov [rbx + .Lat], \\r",
        ".set .Lat, .Lat + 8",
        ".endr",
        for_sse!("0,1,2,3", "movups [rbx + {sse_results} + 16 * \\n], xmm\\n"),
        ".irp r,r15,r14,r13,r12,rbx,rbp",
        "pop \\r",
        ".endr",
        ret!(),
        thunks = const uses_thunks(THUNKS),
        return_thunk = sym return_thunk,
        indirect_thunk = sym indirect_thunk,
        function = const offset_of!(EntryFrame<'_>, call.function),
        general = const offset_of!(Registers, general),
        sse = const offset_of!(Registers, sse),
        stack = const offset_of!(Registers, stack),
        stack_bytes = const offset_of!(Registers, stack_bytes),
        frame = const offset_of!(EntryFrame<'_>, frame),
        return_slot = const offset_of!(EntryFrame<'_>, return_slot),
        general_results = const offset_of!(Registers, results) + offset_of!(Results, general),
        sse_results = const offset_of!(Registers, results) + offset_of!(Results, sse),
    )
}

/// The same for a function with no arguments. It gives the first result.
#[unsafe(naked)]
pub(crate) unsafe extern "sysv64" fn enter_bare<const THUNKS: bool>(
    thread: *const Thread,
    entry: *const EntryFrame<'_>,
) -> u64 {
    naked_asm!(
        "endbr64",
        "push rbp",
        "mov rbp, rsp",
        // The last one aligns the stack.
        ".irp r,rbx,r12,r13,r14,r15,rax",
        "push \\r",
        ".endr",
        "mov r15, rdi",
        "mov [rsi + {frame}], rbp",
        "lea rax, [rsp - 8]",
        "mov [rsi + {return_slot}], rax",
        "mov r11, [rsi + {function}]",
        call_r11!(),
        "lea rsp, [rbp - 40]",
        ".irp r,r15,r14,r13,r12,rbx,rbp",
        "pop \\r",
        ".endr",
        ret!(),
        thunks = const uses_thunks(THUNKS),
        return_thunk = sym return_thunk,
        indirect_thunk = sym indirect_thunk,
        function = const offset_of!(EntryFrame<'_>, call.function),
        frame = const offset_of!(EntryFrame<'_>, frame),
        return_slot = const offset_of!(EntryFrame<'_>, return_slot),
    )
}

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// A context whose hooks are these stubs.
pub(crate) fn context<const THUNKS: bool>() -> Context {
    let address = |hook: unsafe extern "sysv64" fn()| hook as usize;
    let mut context = Context::default();
    context.poll_hook = address(poll_hook::<THUNKS>);
    context.fault_hook = address(fault_hook::<THUNKS>);
    context.exit_hook = address(exit_hook::<THUNKS>);
    context.transition_hook = address(transition_hook::<THUNKS>);
    context
}

#[cfg(test)]
mod tests {
    use iced_x86::FlowControl::{IndirectBranch, IndirectCall, Return};
    use iced_x86::{Decoder, Mnemonic};

    use super::*;

    /// How many transfers with a predicted target each stub makes, up to its last return.
    fn predicted<const THUNKS: bool>() -> [usize; 6] {
        let Context { poll_hook, fault_hook, exit_hook, transition_hook, .. } = context::<THUNKS>();
        let enter = enter::<THUNKS> as *const () as usize;
        let bare = enter_bare::<THUNKS> as *const () as usize;
        let stubs = [
            (poll_hook, 1),
            (fault_hook, 1),
            (exit_hook, 2),
            (transition_hook, 1),
            (enter, 1),
            (bare, 1),
        ];
        stubs.map(|(mut address, mut returns)| {
            let mut count = 0;
            while returns > 0 {
                // SAFETY: the address is in the test's code, which goes on after every stub.
                let bytes = unsafe { core::slice::from_raw_parts(address as *const u8, 15) };
                let it = Decoder::new(64, bytes, 0).decode();
                count +=
                    matches!(it.flow_control(), IndirectBranch | IndirectCall | Return) as usize;
                returns -= usize::from(it.mnemonic() == Mnemonic::Int3);
                address += it.len();
            }
            count
        })
    }

    #[test]
    fn with_thunks_no_stub_returns_or_calls_indirectly() {
        assert_eq!(predicted::<false>(), [1, 1, 3, 2, 2, 2]);
        assert_eq!(predicted::<true>(), [0; 6]);
    }
}
