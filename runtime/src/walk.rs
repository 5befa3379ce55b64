//! The frame walker.
//!
//! Needs a thread at a safepoint, and the stack maps of all its code. Guarantees that each base
//! reference is reported once, and that derived references follow their bases.
//!
//! It follows frame pointers outward from the [`ExitFrame`], and tracks where each callee-saved
//! register's value is kept: at first in the exit, and past a frame that pushed the register, in
//! that frame. At an entry it steps over the host's frames to the exit before.

use core::marker::PhantomData;
use core::{fmt, ptr, slice};

use stillpoint_codegen::tables::{
    DeoptFrame, DeoptValue, Derived, Location, Safepoint, SourceFrames, StackMap,
};
use stillpoint_codegen::x64::{Reg, RegSet};

use crate::call::EntryFrame;
use crate::stubs::ExitFrame;
use crate::{Code, Thread};

const CALLEE_SAVED: usize = RegSet::CALLEE_SAVED.len();

/// The position of a callee-saved register among them.
#[inline]
fn rank(reg: Reg) -> usize {
    reg.index().saturating_sub(Reg::R12.index() - 1) % CALLEE_SAVED
}

/// A frame, and where it goes on.
#[derive(Clone, Copy)]
pub(crate) struct FrameLink {
    pub frame_pointer: usize,
    pub return_address: usize,
}

impl FrameLink {
    #[inline]
    pub fn word(self, offset: isize) -> *mut usize {
        ptr::with_exposed_provenance_mut(self.frame_pointer.wrapping_add_signed(offset))
    }

    /// # Safety
    /// This leads to a compiled frame that still exists.
    #[inline]
    pub unsafe fn caller(self) -> FrameLink {
        // SAFETY: a frame pointer points at the caller's, which is under the return address.
        unsafe { FrameLink { frame_pointer: *self.word(0), return_address: *self.word(8) } }
    }
}

/// The compiled frames of a thread that is at a safepoint, across all its nested calls.
pub struct Stack<'s> {
    thread: &'s Thread,
    entry: *const EntryFrame<'s>,
    exit: *mut ExitFrame,
    frames: PhantomData<&'s mut [usize]>,
}

impl<'s> Stack<'s> {
    /// # Safety
    /// The thread is in no call, or stays at a safepoint for `'s`.
    pub(crate) unsafe fn new(thread: &'s Thread) -> Self {
        let (entry, exit) = (thread.entry.get().cast(), thread.exit.get());
        Stack { thread, entry, exit, frames: PhantomData }
    }

    pub(crate) fn is_in_call(&self) -> bool {
        !self.entry.is_null()
    }

    /// Whether the thread is in a call that is to end.
    pub(crate) fn should_stop(&self) -> bool {
        // SAFETY: the entry is null, or its call stays at the safepoint.
        let entry = unsafe { self.entry.as_ref() };
        entry.is_some_and(|entry| self.thread.is_cancelled() || entry.call.host.is_cancelled())
    }

    /// Tells the host of the innermost call, if there is one. See [`Host::note_thrashing`](crate::Host).
    pub(crate) fn note_thrashing(&self, bytes: usize) {
        // SAFETY: the entry is null, or its call stays at the safepoint.
        if let Some(entry) = unsafe { self.entry.as_ref() } {
            entry.call.host.note_thrashing(bytes);
        }
    }

    /// The same for work that stops once the host says no. So the step that finds that out is not counted.
    pub(crate) fn charge_allowance(&self, bytes: usize) {
        if self.may_thrash() {
            self.note_thrashing(bytes);
        }
    }

    /// Asks the host of the innermost call, if there is one. See [`Host::may_zero`](crate::Host).
    pub(crate) fn may_zero(&self, bytes: usize) -> bool {
        // SAFETY: the entry is null, or its call stays at the safepoint.
        unsafe { self.entry.as_ref() }.is_none_or(|entry| entry.call.host.may_zero(bytes))
    }

    /// Asks the host of the innermost call, if there is one. See [`Host::may_thrash`](crate::Host).
    pub(crate) fn may_thrash(&self) -> bool {
        // SAFETY: the entry is null, or its call stays at the safepoint.
        unsafe { self.entry.as_ref() }.is_none_or(|entry| entry.call.host.may_thrash())
    }

    /// The size of the frames.
    pub(crate) fn bytes(&self) -> usize {
        let (mut call, mut bytes) = ((self.entry, self.exit), 0);
        // SAFETY: an entry is null, or is that of a call which lasts as long as this.
        while let Some(entry) = unsafe { call.0.as_ref() } {
            bytes += entry.frame.get().saturating_sub(call.1.addr());
            call = entry.outer;
        }
        bytes
    }

    /// The frames, innermost first.
    ///
    /// # Panics
    /// The iterator panics at a frame whose module is neither in [`Call::code`](crate::Call) nor in
    /// the host's registry.
    pub fn frames(&self) -> Frames<'_> {
        // SAFETY: `new` was promised that the call is at this safepoint.
        let next = unsafe { NextFrame::at_exit(self.entry, self.exit) };
        Frames { next, whole: true, last: None }
    }

    /// Calls `visit` once for each location that holds a base reference other than null. It may
    /// store the object's new address there. Derived references move along, unseen.
    ///
    /// If the code has [tags](stillpoint_codegen::ir::Tags), immediates are left out, and `visit`
    /// sees a pointer's address without its tag.
    pub fn visit_roots(&mut self, mut visit: impl FnMut(&mut usize)) {
        self.frames().for_each(|frame| frame.visit_roots(&mut visit));
    }
}

impl fmt::Debug for Stack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.frames()).finish()
    }
}

/// A frame that has not been looked up yet.
#[derive(Clone, Copy)]
struct NextFrame<'s> {
    entry: &'s EntryFrame<'s>,
    link: FrameLink,
    return_slot: *mut usize,
    callee_saved: [*mut usize; CALLEE_SAVED],
    exit: Option<*mut ExitFrame>,
}

impl<'s> NextFrame<'s> {
    /// # Safety
    /// `entry` is null, or is a call that stays at the safepoint `exit` for `'s`.
    unsafe fn at_exit(entry: *const EntryFrame<'s>, exit: *mut ExitFrame) -> Option<Self> {
        // SAFETY: both records last, and the exit's stack pointer is at a return address.
        unsafe {
            let entry = entry.as_ref()?;
            let saved = exit.as_ref().expect("a GC leaf neither collects nor calls compiled code");
            let return_slot = saved.stack_pointer();
            let link = saved.link(*return_slot);
            let mut callee_saved = [ptr::null_mut(); CALLEE_SAVED];
            for reg in RegSet::CALLEE_SAVED {
                callee_saved[rank(reg)] = ExitFrame::home(exit, reg)?;
            }
            Some(NextFrame { entry, link, return_slot, callee_saved, exit: Some(exit) })
        }
    }
}

/// An iterator over the frames of a [`Stack`].
#[derive(Clone)]
pub struct Frames<'s> {
    next: Option<NextFrame<'s>>,
    /// Whether to go on into the calls that this one is nested in.
    whole: bool,
    /// The last lookup, which recursion repeats.
    last: Option<(usize, &'s Code<'s>, Safepoint<'s>)>,
}

impl<'s> Frames<'s> {
    /// # Safety
    /// `entry` is a call that stays at the safepoint `exit` for `'s`.
    pub(crate) unsafe fn of_one_call(entry: &'s EntryFrame<'s>, exit: *mut ExitFrame) -> Self {
        // SAFETY: the call stays at `exit` for as long as the frames are borrowed.
        Frames { next: unsafe { NextFrame::at_exit(entry, exit) }, whole: false, last: None }
    }

    /// Makes the hook that saved `exit` resume as if the innermost frame had returned.
    ///
    /// # Safety
    /// The walk has just begun at `exit`, and has a frame.
    pub(crate) unsafe fn pop_into(mut self, exit: *mut ExitFrame) {
        let caller = self.next().and(self.next).expect("there is a frame to leave");
        // SAFETY: the homes are in the record, or in the frame that is being left.
        unsafe {
            for reg in RegSet::CALLEE_SAVED {
                (*exit).general[reg.index()] = caller.callee_saved[rank(reg)].read();
            }
            (*exit).resume_at(caller.return_slot.addr(), caller.link.frame_pointer);
        }
    }

    #[inline]
    fn look_up(&mut self, entry: &EntryFrame<'s>, address: usize) -> (&'s Code<'s>, Safepoint<'s>) {
        if let Some((_, code, safepoint)) = self.last.filter(|last| last.0 == address) {
            return (code, safepoint);
        }
        let found = entry.locate(address).and_then(|(code, at)| Some((code, code.maps.find(at)?)));
        let (code, safepoint) = found.expect("every frame is at a safepoint of the call's code");
        self.last = Some((address, code, safepoint));
        (code, safepoint)
    }
}

impl<'s> Iterator for Frames<'s> {
    type Item = Frame<'s>;

    #[inline]
    fn next(&mut self) -> Option<Frame<'s>> {
        let mut at = self.next?;
        while at.entry.ends_at(at.link) {
            let (entry, exit) = self.whole.then_some(at.entry.outer)?;
            // SAFETY: the outer call is at the safepoint from which the host called again.
            at = unsafe { NextFrame::at_exit(entry, exit) }?;
        }
        let NextFrame { entry, link, return_slot, callee_saved, exit } = at;
        // SAFETY: the link does not lead to the entry stub, so it leads to a compiled frame.
        let link = unsafe { link.original() };
        let (code, safepoint) = self.look_up(entry, link.return_address);

        for (pushed_before, reg) in safepoint.saved.iter().enumerate() {
            at.callee_saved[rank(reg)] = link.word(-8 * (pushed_before as isize + 1));
        }
        // SAFETY: as above.
        at.link = unsafe { link.caller() };
        self.next = Some(NextFrame { return_slot: link.word(8), exit: None, ..at });
        Some(Frame { code, safepoint, link, return_slot, callee_saved, exit })
    }
}

impl fmt::Debug for Frames<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

/// One compiled frame, at its safepoint.
#[derive(Clone, Copy)]
pub struct Frame<'s> {
    pub(crate) code: &'s Code<'s>,
    safepoint: Safepoint<'s>,
    pub(crate) link: FrameLink,
    pub(crate) return_slot: *mut usize,
    /// Where this frame's values of the callee-saved registers are kept.
    pub(crate) callee_saved: [*mut usize; CALLEE_SAVED],
    /// All the registers, if this is the frame that called out.
    exit: Option<*mut ExitFrame>,
}

impl<'s> Frame<'s> {
    /// The address at which the frame goes on.
    pub fn return_address(&self) -> usize {
        self.link.return_address
    }

    /// The address that the offsets in its map are from.
    pub fn frame_pointer(&self) -> usize {
        self.link.frame_pointer
    }

    /// The [id](Code::with_id) of its code.
    pub fn code_id(&self) -> u64 {
        self.code.id
    }

    /// Its stack map.
    pub fn map(&self) -> StackMap<'s> {
        self.safepoint.map
    }

    /// Its place in the source, innermost inlined call first.
    pub fn source(&self) -> SourceFrames<'s> {
        self.code.lines.frames(self.safepoint.offset - 1)
    }

    /// Its deopt state, outermost inlined call first.
    pub fn deopt(&self) -> impl Iterator<Item = DeoptState<'s>> + use<'s> {
        let frame = *self;
        self.map().deopt().map(move |state| DeoptState { frame, state })
    }

    /// The address that its unwind edge leads to.
    pub(crate) fn landing(&self) -> Option<usize> {
        let start = self.link.return_address - self.safepoint.offset as usize;
        Some(start + self.code.maps.landing(self.safepoint.offset)? as usize)
    }

    #[inline]
    fn home(&self, location: Location) -> Option<*mut usize> {
        match location {
            Location::Register(reg) if RegSet::CALLEE_SAVED.contains(reg) => {
                Some(self.callee_saved[rank(reg)])
            }
            Location::Register(reg) => ExitFrame::home(self.exit?, reg),
            Location::Stack(offset) => Some(self.link.word(offset as isize)),
            Location::Address(_) | Location::Constant(_) => None,
        }
    }

    #[inline]
    fn root(&self, location: Location) -> *mut usize {
        self.home(location).expect("a root is in a slot or in a register that was saved")
    }

    #[inline]
    fn visit_roots(&self, visit: &mut impl FnMut(&mut usize)) {
        let (map, tags) = (self.map(), self.code.maps.tags());
        // While the bases move, each derived reference holds its distance from its base.
        map.derived().for_each(|pair| self.combine(pair, usize::wrapping_sub));
        let mut report = |location| {
            // SAFETY: the map lists the location once, and the stack is borrowed mutably.
            let root = unsafe { &mut *self.root(location) };
            if let Some(address) = tags.address(*root as u64) {
                let mut address = address as usize;
                visit(&mut address);
                *root = tags.moved(*root as u64, address as u64) as usize;
            }
        };
        map.roots().for_each(&mut report);
        for range in map.ranges() {
            let offsets = (0..range.words as i32).map(|word| range.offset + 8 * word);
            offsets.map(Location::Stack).for_each(&mut report);
        }
        map.derived().for_each(|pair| self.combine(pair, usize::wrapping_add));
    }

    fn combine(&self, pair: Derived, operation: fn(usize, usize) -> usize) {
        let (base, derived) = (self.root(pair.base), self.root(pair.derived));
        // SAFETY: the map says that both locations hold references of this frame.
        unsafe { *derived = operation(*derived, *base) }
    }

    fn read(&self, DeoptValue { location, size, .. }: DeoptValue) -> Value<'s> {
        let narrow = |bits: u64| Value::Bits(bits & (u64::MAX >> (64 - 8 * size.clamp(1, 8))));
        let home = match (location, self.home(location)) {
            (Location::Constant(bits), _) => return narrow(bits),
            (Location::Address(at), _) => return narrow(self.link.word(at as isize).addr() as u64),
            (_, None) => return Value::Lost,
            (_, Some(home)) => home,
        };
        // SAFETY: the map says that the value is there, and roots change only through `&mut Stack`.
        match unsafe { slice::from_raw_parts(home.cast::<u8>(), size as usize) } {
            bytes if size > 8 => Value::Bytes(bytes),
            bytes => Value::Bits(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))),
        }
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} {}", self.return_address(), self.map())
    }
}

/// The deopt state of one source frame within a [`Frame`].
#[derive(Clone, Copy, Debug)]
pub struct DeoptState<'s> {
    frame: Frame<'s>,
    state: DeoptFrame<'s>,
}

impl<'s> DeoptState<'s> {
    /// The statepoint id that the client gave.
    pub fn id(&self) -> u64 {
        self.state.id()
    }

    /// The values as they are now, in the client's order.
    pub fn values(&self) -> impl Iterator<Item = Value<'s>> + use<'s> {
        let frame = self.frame;
        self.state.values().map(move |value| frame.read(value))
    }
}

/// A deopt value that was read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'s> {
    /// A value of up to 8 bytes, zero-extended. A constant of any size has this form.
    Bits(u64),
    /// A larger one: a vector, or an argument that was passed in memory.
    Bytes(&'s [u8]),
    /// A value that was live only into a call, in a register that compiled code has since reused.
    Lost,
}
