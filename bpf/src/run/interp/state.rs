//! An interpreted instance's objects and roots: allocation, loans and the host's view.

use stillpoint_mem::{Fallible, Id, Map, OutOfMemory, Shared, Shares, Vec};

use super::STACK_PER_CALL;
use super::allocate::{MIN_GROWTH, Refusals};
use super::collect::RootSet;
use super::heap::{Addresses, Shape, WORD_COST, WordHeap, index, owner_at};
use crate::model::{
    Bytecode, FaultKind, Guest, HeapStats, LentMemory, Limits, LoanKey, Origin, Owner, Signal,
    Size, Static, Trap, Value,
};
use crate::run::engine::KeptRecords;
use crate::run::names::{HeldValue, HostNames};

/// Owners are 32-bit indices.
const MAX_WORDS: usize = u32::MAX as usize - 1;

/// What long work looks at as it goes.
pub struct Cancel<'a> {
    signal: Shared<'a, Signal>,
    /// A request that stands for the next run does not stop what the host does before it.
    pub is_running: bool,
}

impl Cancel<'_> {
    #[inline]
    pub fn signal(&self) -> &Signal {
        if self.is_running { &self.signal } else { Signal::never() }
    }
}

pub struct InterpState<'a> {
    pub heap: WordHeap<'a>,
    pub roots: RootSet<'a>,
    pub stats: HeapStats,
    pub cancel: Cancel<'a>,
    pub exhaustion: Refusals,
    pub shares: Shares<'a>,
    /// Whether the heap has failed to grow for a frame or a loan. Until then it grows instead.
    pub is_reserve_open: bool,
    /// Whether the running call has had all the collections that it may.
    pub is_starved: bool,
    pub addresses: Addresses,
    /// The words of the data sections and the functions, which come first and never move.
    pub static_words: usize,
    /// The most words that the heap may have.
    pub max_words: usize,
    pub clock: Option<fn() -> u64>,
    /// What helpers and collections have cost since the running call last paid.
    pub owed_fuel: u64,
    /// What the run had left when it called the helper that is running.
    pub lent_fuel: i64,
    data_sections: usize,
    /// The index in `roots.loans` of each that a helper has lent, and not ended.
    lent: Map<'a, LoanKey, Option<u32>>,
    /// How many that has been in this call.
    lent_count: usize,
    max_loans: usize,
}

impl<'a> InterpState<'a> {
    /// A state that has allocated nothing, and must be [set up](Self::set_up) once it is in its place.
    pub fn new(
        code: &Shared<'a, Bytecode<'a>>,
        limits: &Limits,
        signal: Shared<'a, Signal>,
        shares: Shares<'a>,
    ) -> Self {
        let memory = code.memory();
        InterpState {
            heap: WordHeap::new(memory),
            roots: RootSet {
                registers: [Value::default(); 16],
                callers: Vec::new(memory),
                spare_frames: Vec::new(memory),
                statics: Vec::new(memory),
                loans: Vec::new(memory),
                names: HostNames::new(limits, memory),
            },
            stats: HeapStats::default(),
            cancel: Cancel { signal, is_running: false },
            exhaustion: Refusals::default(),
            shares,
            is_reserve_open: false,
            static_words: 0,
            addresses: Addresses::new(limits.spacing),
            max_words: MAX_WORDS,
            clock: limits.clock,
            is_starved: false,
            owed_fuel: 0,
            lent_fuel: 0,
            data_sections: code.data.len(),
            lent: Map::new(memory),
            lent_count: 0,
            max_loans: limits.max_loans(),
        }
    }

    pub fn set_up(&mut self, code: &Bytecode, limits: &Limits) -> Fallible {
        let (roots, kept) = (&mut self.roots, KeptRecords::of(limits));
        let loans = kept.reserved(limits.max_loans() + 2);
        let depth = kept.reserved(limits.stack / STACK_PER_CALL + 1);
        self.lent.reserve_for_any(loans)?;
        roots.loans.reserve_exact(loans)?;
        roots.callers.reserve_exact(depth)?;
        roots.spare_frames.reserve_exact(depth)?;
        roots.names.reserve()?;
        self.add_statics(code).map_err(|_| OutOfMemory)?;
        // Compiled code needs no heap for its globals, its entry's frame and its memory, either.
        self.max_words = MAX_WORDS.min(self.heap.capacity() + limits.heap / WORD_COST);
        if limits.is_reserved {
            self.heap.grow_to(self.max_words, Signal::never()).map_err(|_| OutOfMemory)?;
        }
        Ok(())
    }

    fn add_statics(&mut self, code: &Bytecode) -> Result<(), Trap> {
        let data_words: usize = code.data.values().iter().map(|data| data.size as usize / 8).sum();
        let headers = 4 * (code.data.len() + code.functions.len());
        self.heap
            .grow_to(data_words + headers + MIN_GROWTH + self.least_reserve(), Signal::never())?;
        for (id, data) in code.data.iter() {
            let shape = Shape::new(Origin::Data(id), data.size.into(), data.writable);
            self.add_static(Some(shape), data.align)?;
        }
        for (id, function) in code.functions.iter() {
            let shape = Shape::new(Origin::Function(id), 0, false);
            self.add_static(function.address_taken.then_some(shape), 8)?;
        }
        self.static_words = self.heap.top;
        for (id, data) in code.data.iter() {
            let start = 8 * self.roots.statics[id.index()].map_or(0, index);
            for (at, run) in data.contents.runs() {
                self.heap.words.as_flattened_mut()[start + at..][..run.len()].copy_from_slice(run);
            }
            for pointer in &data.pointers {
                let value = self.address_of(pointer.to, pointer.offset);
                self.heap.initialise(start + pointer.at as usize, value);
            }
        }
        Ok(())
    }

    /// Adds the next of the static roots, which is null if there is no such object.
    fn add_static(&mut self, object: Option<Shape>, align: u32) -> Result<(), Trap> {
        let mut root = None;
        if let Some(shape) = object {
            let address = self.addresses.take(shape.size, align.into());
            root = self.heap.place(shape, address, Signal::never())?;
        }
        Ok(self.roots.statics.push(root)?)
    }

    #[inline]
    pub fn address_of(&self, object: Static, offset: i64) -> Value {
        let owner = self.roots.statics[match object {
            Static::Data(id) => id.index(),
            Static::Function(id) => self.data_sections + id.index(),
        }];
        let address = owner.map_or(0, |owner| self.heap.address(owner));
        Value { bits: address.wrapping_add_signed(offset), owner }
    }

    /// Makes an object that ends with the call.
    pub fn add_loan(&mut self, shape: Shape, address: u64) -> Result<Value, Trap> {
        self.roots.loans.reserve(1)?;
        let loan = self.allocate_at(shape, address)?;
        self.roots.loans.push(loan.owner)?;
        Ok(loan)
    }

    fn live_loan(&self, key: LoanKey) -> Option<Owner> {
        self.roots.loans[(*self.lent.get(&key)?)? as usize]
    }

    pub fn end_call(&mut self) {
        while let Some(Some(loan)) = self.roots.loans.pop() {
            self.heap.end_loan(loan);
        }
        let kept = self.roots.names.kept;
        kept.reset(&mut self.roots.loans);
        self.lent_count = 0;
        if self.lent.len() <= kept.0 {
            self.lent.clear_in_place();
        } else {
            self.lent = Map::new(*self.roots.loans.allocator());
        }
        self.roots.registers.fill(Value::default());
        kept.reset(&mut self.roots.callers);
        if self.roots.spare_frames.capacity() > kept.0 {
            kept.reset(&mut self.roots.spare_frames);
        }
        self.drop_leftovers();
        self.cancel.is_running = false;
    }

    /// Gives a value to the host, under an owner that stays right when objects move.
    pub fn export(&mut self, value: Value) -> Fallible<Value> {
        let Some(owner) = value.owner else { return Ok(value) };
        Ok(Value { owner: owner_at(self.roots.names.name(|| Ok(owner))?), ..value })
    }

    pub fn import(&self, value: Value) -> Value {
        Value {
            owner: value.owner.and_then(|name| self.roots.names.scope[index(name) - 1]),
            ..value
        }
    }

    pub fn end_scope(&mut self) {
        self.roots.names.kept.reset(&mut self.roots.names.scope);
    }
}

impl Guest for InterpState<'_> {
    fn remaining(&mut self, at: Value) -> Result<usize, Trap> {
        self.heap.remaining(self.import(at))
    }

    fn bytes(&mut self, at: Value, len: u64) -> Result<&[u8], Trap> {
        self.heap.bytes(self.import(at), len)
    }

    fn bytes_mut(&mut self, at: Value, len: u64) -> Result<&mut [u8], Trap> {
        self.heap.bytes_mut(self.import(at), len)
    }

    fn load(&mut self, at: Value) -> Result<Value, Trap> {
        Ok(self.export(self.heap.load(self.import(at), Size::B8)?)?)
    }

    fn store(&mut self, at: Value, value: Value) -> Result<(), Trap> {
        self.heap.store(self.import(at), Size::B8, self.import(value))
    }

    fn allocate(&mut self, size: u64, count: u64) -> Result<Value, Trap> {
        let object = self.allocate_array(Origin::HostAllocation, size, count)?;
        Ok(self.export(object)?)
    }

    fn hold(&mut self, value: Value) -> Result<u32, Trap> {
        let Value { bits, owner } = self.import(value);
        let handle = self.roots.names.hold(bits, || Ok(owner))?;
        (self.heap.has_changed, self.heap.refers_to_newer) = (true, true);
        Ok(handle)
    }

    fn held(&mut self, handle: u32) -> Result<Value, Trap> {
        let HeldValue { bits, root, .. } = self.roots.names.get(handle)?;
        Ok(self.export(Value { bits, owner: root })?)
    }

    fn release(&mut self, handle: u32) {
        self.roots.names.release(handle);
        self.heap.has_changed = true;
    }

    fn lend(&mut self, memory: LentMemory) -> Result<Value, Trap> {
        let loan = match self.live_loan(memory.key()) {
            Some(owner) => Value { bits: self.heap.address(owner), owner: Some(owner) },
            None if self.lent_count == self.max_loans => return Err(OutOfMemory.into()),
            None => {
                let shape = Shape::of_loan(memory.parts());
                let address = self.addresses.take(shape.size, 8);
                let loan = self.add_loan(shape, address)?;
                self.lent.insert(memory.key(), Some(self.roots.loans.len() as u32 - 1))?;
                self.lent_count += 1;
                loan
            }
        };
        Ok(self.export(loan)?)
    }

    fn end_loan(&mut self, start: Value) -> Result<(usize, u64), Trap> {
        let (heap, owner) = (&self.heap, WordHeap::owner_of(self.import(start))?);
        let (address, len) = (heap.lent(owner).ok_or(FaultKind::BadPointer)?, heap.size(owner));
        let key = LentMemory::key_of((address, len, heap.is_writable(owner)));
        if self.live_loan(key) != Some(owner) || start.bits != heap.address(owner) {
            return Err(FaultKind::BadPointer.into());
        }
        self.heap.end_loan(owner);
        self.lent.insert(key, None)?;
        Ok((address, len))
    }

    #[cfg(feature = "linux")]
    fn is_map_value(&mut self, at: Value) -> Option<bool> {
        let owner = self.import(at).owner?;
        let key = LentMemory::key_of((self.heap.lent(owner)?, self.heap.size(owner), true));
        Some(self.lent.get(&key.of_value()).is_some())
    }

    fn is_context(&mut self, value: Value) -> bool {
        let context = self.roots.loans.first().copied().flatten();
        context.is_some_and(|it| {
            self.import(value) == Value { bits: self.heap.address(it), owner: context }
        })
    }

    fn move_packet(&mut self, to: LentMemory) {
        let (address, len, _) = to.parts();
        self.roots.loans[1].inspect(|&packet| self.heap.move_loan(packet, (address, len)));
    }

    fn spend(&mut self, fuel: u64) {
        self.owed_fuel = self.owed_fuel.saturating_add(fuel);
    }

    fn fuel(&self) -> i64 {
        self.lent_fuel.saturating_sub_unsigned(self.owed_fuel)
    }

    fn exchange_fuel(&mut self, fuel: i64) -> i64 {
        let owed = core::mem::take(&mut self.owed_fuel);
        core::mem::replace(&mut self.lent_fuel, fuel).saturating_sub_unsigned(owed)
    }
}
