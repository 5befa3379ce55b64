//! The interpreter's frames, values and slots.

use core::ops::Range;

use stillpoint_mem::{Id, Vec};

use super::arithmetic::cut;
use super::{Bits, Layout, Stop};
use crate::ir::{Data, Func, Function, Module, Node, Value};

#[derive(Clone, Copy)]
pub(super) struct Activation<'m, 'a> {
    pub f: &'m Function<'a>,
    /// The instruction that is running. In an outer frame it is a call.
    pub at: Value,
    /// Where its values start. The addresses of its slots follow them.
    values: usize,
    /// Where its bytes start, the copies of its arguments included.
    bytes: usize,
}

/// The frames of an interpreted program, as an import sees them.
pub struct Stack<'m, 'a> {
    layout: Layout,
    pub(super) frames: Vec<'a, Activation<'m, 'a>>,
    values: Vec<'a, Bits>,
    bytes: Vec<'a, u8>,
}

impl<'m, 'a> Stack<'m, 'a> {
    pub(super) fn new(module: &Module<'a>, layout: Layout) -> Self {
        let memory = module.memory();
        Stack {
            layout,
            frames: Vec::new(memory),
            values: Vec::new(memory),
            bytes: Vec::new(memory),
        }
    }

    /// The `size` bytes at `address`, if they are in slots or in arguments that were passed in memory.
    pub fn bytes(&self, address: u64, size: usize) -> Option<&[u8]> {
        self.bytes.get(self.range(address, size)?)
    }

    /// The id and the values of the deopt state of every call or poll in progress, outermost first.
    pub fn deopt(&self) -> impl Iterator<Item = (u64, impl Iterator<Item = Bits>)> {
        self.frames.iter().flat_map(move |frame| {
            let (states, values) = frame.f.deopt(frame.at);
            states.iter().scan(values, move |rest, state| {
                let values = rest.split_off(..state.values as usize)?;
                Some((state.id, values.iter().map(move |&value| self.get_in(frame, value))))
            })
        })
    }

    /// The function and the source position of each frame, innermost first.
    pub fn backtrace(&self) -> impl Iterator<Item = (Func, Option<u32>)> {
        self.frames.iter().rev().map(|Activation { f, at, .. }| {
            (f.id, f.places_of(*at).last().map(|place| place.source))
        })
    }

    fn range(&self, address: u64, size: usize) -> Option<Range<usize>> {
        let start = usize::try_from(address.checked_sub(self.layout.stack)?).ok()?;
        Some(start..start.checked_add(size)?)
    }

    pub(super) fn bytes_mut(&mut self, address: u64, size: usize) -> Option<&mut [u8]> {
        let range = self.range(address, size)?;
        self.bytes.get_mut(range)
    }

    pub(super) fn top(&self) -> Activation<'m, 'a> {
        self.frames[self.frames.len() - 1]
    }

    pub(super) fn go_to(&mut self, inst: Option<Value>) {
        let top = self.frames.len() - 1;
        self.frames[top].at = inst.expect("a verified block is whole");
    }

    pub(super) fn get(&self, value: Value) -> Bits {
        self.get_in(&self.top(), value)
    }

    fn get_in(&self, frame: &Activation<'_, '_>, value: Value) -> Bits {
        match frame.f[value] {
            Node::Const(bits) => bits.into(),
            Node::Context => self.layout.context.into(),
            Node::FuncAddr(id) => self.layout.code.wrapping_add(id.index() as u64).into(),
            Node::DataAddr(data) => {
                self.first_data().wrapping_add((data.index() as u64) << 32).into()
            }
            Node::SlotAddr(slot) => {
                self.values[frame.values + frame.f.value_count() + slot.index()]
            }
            _ => self.values[frame.values + value.index()],
        }
    }

    pub(super) fn set(&mut self, value: Value, bits: Bits) {
        let top = self.top();
        self.values[top.values + value.index()] = cut(bits, top.f.ty(value).bits());
    }

    /// The index in the module of the function at `address`.
    pub(super) fn function_at(&self, address: u64) -> Option<u32> {
        address.wrapping_sub(self.layout.code).try_into().ok()
    }

    fn first_data(&self) -> u64 {
        (self.layout.code & !15).wrapping_add(1 << 32)
    }

    /// The data object that would be at `address`, and the offset in it.
    pub(super) fn data_at(&self, address: u64) -> Option<(Data, usize)> {
        let distance = address.checked_sub(self.first_data()).filter(|it| it >> 56 == 0)?;
        Some((Data::new((distance >> 32) as usize), distance as u32 as usize))
    }

    fn make_room(&self, extra: usize) -> Result<(), Stop> {
        let used = self.bytes.len() + size_of_val(&*self.values) + size_of_val(&*self.frames);
        if used + extra > self.layout.stack_bytes { Err(Stop::StackOverflow) } else { Ok(()) }
    }

    /// How many bytes are in use.
    pub(super) fn mark(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn release(&mut self, mark: usize) {
        self.bytes.truncate(mark);
    }

    /// The address of `size` new undefined bytes.
    pub(super) fn allocate(&mut self, size: u32) -> Result<u64, Stop> {
        let (start, size) = (self.bytes.len(), (size as usize).next_multiple_of(16));
        self.make_room(size)?;
        self.bytes.resize(start + size, self.layout.junk)?;
        Ok(self.layout.stack.wrapping_add(start as u64))
    }

    /// Enters `f`, whose frame takes in the bytes from `mark` on.
    pub(super) fn push(&mut self, f: &'m Function<'a>, mark: usize) -> Result<(), Stop> {
        let values = self.values.len();
        self.make_room((f.value_count() + f.slots.len()) * size_of::<Bits>())?;
        self.values.resize(values + f.value_count(), 0)?;
        for slot in f.slots.values() {
            let (start, address) = (self.bytes.len(), self.allocate(slot.size)?);
            self.values.push(address.into())?;
            for word in (0..slot.roots).filter(|word| slot.root_mask >> (word % 128) & 1 != 0) {
                self.bytes[start + (slot.roots_at + 8 * word) as usize..][..8].fill(0);
            }
        }
        self.frames.push(Activation { f, at: Function::CONTEXT, values, bytes: mark })?;
        self.go_to(f.first(Function::ENTRY));
        Ok(())
    }

    pub(super) fn pop(&mut self) {
        if let Some(frame) = self.frames.pop() {
            self.values.truncate(frame.values);
            self.release(frame.bytes);
        }
    }
}

impl core::fmt::Debug for Stack<'_, '_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "a stack of {} frames", self.frames.len())
    }
}
