//! A module: the functions that are compiled together, and what they share.

use stillpoint_mem::{Allocator, Fallible, HashIndex, Id, IdRange, IdVec, Memory, Vec, hash_of};

use super::data::DataObject;
use super::{CallKind, Data, Func, Function, Gc, Sig, Tags, Type, Value};

/// How an argument is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Param {
    /// In a register, or on the stack once those run out.
    Value(Type),
    /// As a copy on the stack, like a large C struct. The caller gives the address to copy from,
    /// and the callee gets the copy's, both as an `i64`. It holds no references.
    InMemory {
        /// The size in bytes.
        size: u32,
        /// The alignment: a power of two, up to 16.
        align: u32,
    },
}

impl Param {
    /// The type of the argument in the IR.
    pub const fn ty(self) -> Type {
        match self {
            Param::Value(ty) => ty,
            Param::InMemory { .. } => Type::I64,
        }
    }
}

impl From<Type> for Param {
    fn from(ty: Type) -> Self {
        Param::Value(ty)
    }
}

/// The parameters and results of a function, which follows the System V convention.
#[derive(Debug)]
pub struct Signature<'a> {
    params: Vec<'a, Param>,
    results: Vec<'a, Type>,
}

impl Signature<'_> {
    fn key(&self) -> (&[Param], &[Type]) {
        (&self.params, &self.results)
    }

    /// The most results in general registers, and the most in SSE registers. C can take two of each.
    pub const MAX_RESULTS_PER_CLASS: usize = 4;

    /// The parameters.
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// The results.
    pub fn results(&self) -> &[Type] {
        &self.results
    }
}

/// What a collector asks of the functions that use it. The default asks for all that
/// is safe in any program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Strategy {
    /// Poll on entry.
    pub entry_polls: bool,
    /// Poll on back edges.
    pub back_edge_polls: bool,
    /// Poll before a return if compiled code has been called since the last poll, so that a
    /// recursion also polls while it unwinds. The client promises that no function returns the
    /// address of a moving object as an integer.
    pub return_polls: bool,
    /// Make every call a safepoint, but for a leaf's. Without this, the client promises that nothing
    /// moves during a call that it has not marked as a statepoint.
    pub call_safepoints: bool,
    /// A loop has a poll unless its trip count, times those of the loops in it that have none, is known to be
    /// under this.
    pub unpolled_trips: u32,
    /// About how many instructions the loops without a poll may take together, from one poll to the
    /// next.
    pub unpolled_work: u32,
    /// A function without parameters or results to inline as the poll, in place of the default.
    pub poll: Option<Func>,
    /// References may stay in callee-saved registers across calls.
    pub roots_in_registers: bool,
    /// A word that the collector updates may be loaded as a number, as a compressed or NaN-boxed
    /// reference is. Without this, loads of numbers are merged and hoisted across polls.
    pub encoded_references: bool,
    /// Which references are pointers. The strategies of one module must agree in this, and it also
    /// holds in the functions that have no strategy.
    pub tags: Tags,
    /// A runtime may invalidate the frames that are stopped at deopt state, so that they deoptimise
    /// when they are returned to. That takes a word in the frame of each function that has any. If one
    /// strategy asks for this, it holds for the whole module.
    pub invalidation: bool,
}

impl Default for Strategy {
    fn default() -> Self {
        Strategy {
            entry_polls: true,
            back_edge_polls: true,
            return_polls: false,
            call_safepoints: true,
            unpolled_trips: 1 << 16,
            unpolled_work: 1 << 18,
            poll: None,
            roots_in_registers: true,
            encoded_references: true,
            tags: Tags::NONE,
            invalidation: false,
        }
    }
}

/// Whether calls to a function are inlined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inline {
    /// On the opt tier, within its size budget.
    #[default]
    Auto,
    /// On both tiers, unless the call is recursive or is declined.
    Always,
    /// Never.
    Never,
}

/// What is known about a function apart from its body. One that never gets a body is an import.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// Its signature.
    pub signature: Sig,
    /// How it is called. One with a body is `Compiled` or `Leaf`.
    pub kind: CallKind,
    /// Where an import is. It may be left to a linker.
    pub address: Option<u64>,
    /// The collector that the function's references belong to. Without one it gets no polls, and
    /// every call but a leaf's is a safepoint.
    pub strategy: Option<Gc>,
    /// Whether calls to it are inlined.
    pub inline: Inline,
    /// No poll is placed in the body, even once it is inlined: for an allocation or a barrier.
    pub no_polls: bool,
    /// Only the module calls it, so it is left out if nothing refers to it after inlining.
    pub internal: bool,
    /// Its immutable loads would give the same values after it returns, for as long as any caller
    /// runs. Only then do they stay immutable when it is inlined.
    pub keeps_immutable: bool,
    /// It is a *constructor*: it returns a new object that has each argument in a word of its own, in
    /// order, from this offset on, and does nothing else that the program relies on. The opt tier may then
    /// leave a call of it out, or put it off until the start of a cold block that ends the function. So no
    /// address may be held as an integer on the way into such a block.
    pub constructor: Option<i64>,
}

impl Declaration {
    /// A compiled function that can be called from outside, with no strategy.
    pub const fn new(signature: Sig) -> Self {
        Declaration {
            signature,
            kind: CallKind::Compiled,
            address: None,
            strategy: None,
            inline: Inline::Auto,
            no_polls: false,
            internal: false,
            keeps_immutable: false,
            constructor: None,
        }
    }

    /// A function of `kind` that is already at `address`, however far from the code.
    pub const fn import(signature: Sig, kind: CallKind, address: u64) -> Self {
        Declaration { kind, address: Some(address), ..Self::new(signature) }
    }

    /// The same declaration, collected by `strategy`.
    #[must_use]
    pub const fn with_strategy(self, strategy: Gc) -> Self {
        Declaration { strategy: Some(strategy), ..self }
    }
}

struct DeclaredFunction<'a> {
    name: Vec<'a, u8>,
    declaration: Declaration,
    /// How many strategies have it as their poll, without [`Module::lent_strategy`].
    poll_of: u32,
    /// At most one. It is behind a pointer so that a pass can take it out without copying it.
    body: Vec<'a, Function<'a>>,
}

/// Functions that are compiled together.
pub struct Module<'a> {
    memory: Memory<'a>,
    signatures: IdVec<'a, Sig, Signature<'a>>,
    signature_ids: HashIndex<'a>,
    strategies: IdVec<'a, Gc, Strategy>,
    /// The last to be given out for changing. Its poll may be any function by now.
    lent_strategy: Option<Gc>,
    functions: IdVec<'a, Func, DeclaredFunction<'a>>,
    pub(super) data: IdVec<'a, Data, DataObject<'a>>,
}

impl<'a> Module<'a> {
    /// An empty module that takes its memory from `allocator`.
    pub fn new(allocator: &'a (impl Allocator + Sync)) -> Self {
        Self::in_memory(Memory::new(allocator))
    }

    /// As [`Self::new`], for an allocator whose type is already erased.
    pub fn in_memory(memory: Memory<'a>) -> Self {
        Module {
            memory,
            signatures: IdVec::new(memory),
            signature_ids: HashIndex::new(memory),
            strategies: IdVec::new(memory),
            lent_strategy: None,
            functions: IdVec::new(memory),
            data: IdVec::new(memory),
        }
    }

    /// The id of the signature with these parameters and results.
    pub fn add_signature(&mut self, params: &[Param], results: &[Type]) -> Fallible<Sig> {
        let (key, signatures) = ((params, results), &mut self.signatures);
        let hash = hash_of(&key);
        let found = self.signature_ids.find(hash, |id| key.cmp(&signatures[Sig(id)].key()));
        if let Some(known) = found {
            return Ok(Sig(known));
        }
        let params = Vec::from_slice(params, self.memory)?;
        let results = Vec::from_slice(results, self.memory)?;
        let id = signatures.push(Signature { params, results })?;
        let order = |a, b| signatures[Sig(a)].key().cmp(&signatures[Sig(b)].key());
        let indexed = self.signature_ids.insert(hash, id.0, &order);
        indexed.inspect_err(|_| signatures.raw().truncate(id.index())).map(|()| id)
    }

    /// Adds a GC strategy. Code is inlined only between functions with the same id, or none.
    pub fn add_strategy(&mut self, strategy: Strategy) -> Fallible<Gc> {
        self.strategies.push(strategy).inspect(|&id| self.count_poll(id, 1))
    }

    /// Adds `change` to the count of the poll of `strategy`. The verifier refuses a foreign one.
    fn count_poll(&mut self, strategy: Gc, change: i32) {
        if let Some(poll) = self.strategies[strategy].poll.filter(|&it| self.has_function(it)) {
            let count = &mut self.functions[poll].poll_of;
            *count = count.saturating_add_signed(change);
        }
    }

    /// Adds a function. The name is for people and linkers.
    pub fn declare(&mut self, name: &str, declaration: Declaration) -> Fallible<Func> {
        let name = Vec::from_slice(name.as_bytes(), self.memory)?;
        self.functions.push(DeclaredFunction {
            name,
            declaration,
            poll_of: 0,
            body: Vec::new(self.memory),
        })
    }

    /// Every function, in the order declared.
    pub fn functions(&self) -> impl DoubleEndedIterator<Item = Func> + ExactSizeIterator + use<> {
        self.functions.ids()
    }

    /// The function with this [number](Func::number).
    pub fn function_at(&self, number: u32) -> Option<Func> {
        Some(Func(number)).filter(|&function| self.has_function(function))
    }

    /// The first function called `name`.
    pub fn find(&self, name: &str) -> Option<Func> {
        self.functions.iter().find(|(_, entry)| *entry.name == *name.as_bytes()).map(|(id, _)| id)
    }

    /// The name of `function`.
    pub fn name(&self, function: Func) -> &str {
        core::str::from_utf8(&self.functions[function].name).expect("a name is made from a str")
    }

    /// Whether `function` has a body.
    pub fn is_defined(&self, function: Func) -> bool {
        self.body(function).is_some()
    }

    /// How many instructions all the bodies have. Constants and parameters are none.
    pub fn instruction_count(&self) -> usize {
        self.bodies().map(Function::instruction_count).sum()
    }

    /// The calls and invokes in `function`, each with its callee if it is direct.
    pub fn calls(&self, function: Func) -> impl Iterator<Item = (Value, Option<Func>)> {
        self.body(function).into_iter().flat_map(|f| {
            f.values().filter_map(|inst| Some((inst, f.calls[f[inst].call_site()?].callee)))
        })
    }

    /// The declaration of `function`.
    pub fn declaration(&self, function: Func) -> &Declaration {
        &self.functions[function].declaration
    }

    /// The declaration of `function`, to change. A call keeps the signature and kind that its callee
    /// had when the call was built, and the verifier refuses a difference.
    pub fn declaration_mut(&mut self, function: Func) -> &mut Declaration {
        &mut self.functions[function].declaration
    }

    /// The signature behind an id.
    pub fn signature(&self, signature: Sig) -> &Signature<'a> {
        &self.signatures[signature]
    }

    /// The strategy behind an id.
    pub fn strategy(&self, strategy: Gc) -> &Strategy {
        &self.strategies[strategy]
    }

    /// The strategy behind an id, to change.
    pub fn strategy_mut(&mut self, strategy: Gc) -> &mut Strategy {
        if let Some(returned) = self.lent_strategy.replace(strategy) {
            self.count_poll(returned, 1);
        }
        self.count_poll(strategy, -1);
        &mut self.strategies[strategy]
    }

    /// The tags of its strategies.
    pub fn tags(&self) -> Tags {
        self.strategies.values().first().map_or(Tags::NONE, |strategy| strategy.tags)
    }

    /// Whether some strategy asks for [`Strategy::invalidation`].
    pub fn allows_invalidation(&self) -> bool {
        self.strategies.values().iter().any(|strategy| strategy.invalidation)
    }

    /// A copy of the module, for compiling it twice: the passes rewrite the bodies.
    pub fn try_clone(&self) -> Fallible<Self> {
        let mut copy = Self::in_memory(self.memory);
        for signature in self.signatures.values() {
            copy.add_signature(signature.params(), signature.results())?;
        }
        for id in self.functions() {
            copy.declare(self.name(id), *self.declaration(id))?;
            if let Some(body) = self.body(id) {
                copy.define(id, body.try_clone()?)?;
            }
        }
        for &strategy in self.strategies.values() {
            copy.add_strategy(strategy)?;
        }
        for data in self.data_objects() {
            copy.add_data(self.data(data), self.data_alignment(data))?;
        }
        Ok(copy)
    }

    pub(crate) fn memory(&self) -> Memory<'a> {
        self.memory
    }

    pub(crate) fn signatures(&self) -> IdRange<Sig> {
        self.signatures.ids()
    }

    pub(crate) fn strategies(&self) -> IdRange<Gc> {
        self.strategies.ids()
    }

    pub(crate) fn has_function(&self, function: Func) -> bool {
        function.index() < self.functions.len()
    }

    pub(crate) fn signature_of(&self, function: Func) -> &Signature<'a> {
        self.signature(self.declaration(function).signature)
    }

    pub(crate) fn strategy_of(&self, function: Func) -> Option<&Strategy> {
        self.declaration(function).strategy.map(|id| self.strategy(id))
    }

    /// Whether `function` is some strategy's poll.
    pub(crate) fn is_poll(&self, function: Func) -> bool {
        self.functions[function].poll_of != 0
            || self.lent_strategy.is_some_and(|it| self.strategies[it].poll == Some(function))
    }

    /// Whether `function` is one that polls are placed in, as far as its strategy wants any.
    pub(crate) fn gets_polls(&self, function: Func) -> bool {
        let declaration = self.declaration(function);
        declaration.strategy.is_some()
            && declaration.kind == CallKind::Compiled
            && !declaration.no_polls
            && !self.is_poll(function)
    }

    /// The function that stands in for the default poll in `function`, if its strategy has one.
    pub(crate) fn poll_of(&self, function: Func) -> Option<Func> {
        self.strategy_of(function)?.poll
    }

    pub(crate) fn bodies(&self) -> impl Iterator<Item = &Function<'a>> {
        self.functions().filter_map(|function| self.body(function))
    }

    pub(crate) fn body(&self, function: Func) -> Option<&Function<'a>> {
        self.functions[function].body.first()
    }

    pub(crate) fn define(&mut self, function: Func, body: Function<'a>) -> Fallible {
        let mut boxed = Vec::with_capacity(1, self.memory)?;
        boxed.push(body)?;
        self.put_body(function, boxed);
        Ok(())
    }

    pub(super) fn put_body(&mut self, function: Func, body: Vec<'a, Function<'a>>) {
        self.functions[function].body = body;
    }

    /// Lends `edit` the body of `function` beside the rest of the module, in which it has none
    /// meanwhile. Gives `None` for an import.
    pub(crate) fn edit<T>(
        &mut self,
        function: Func,
        edit: impl FnOnce(&mut Function<'a>, &Self) -> T,
    ) -> Option<T> {
        let mut body =
            core::mem::replace(&mut self.functions[function].body, Vec::new(self.memory));
        let result = body.first_mut().map(|body| edit(body, self));
        self.put_body(function, body);
        result
    }
}

/// When [`Module::place_polls`] inlines a strategy's own poll. The compiled code is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PollInlining {
    /// At once.
    Now,
    /// When the module is compiled. Until then each poll is a call.
    Later,
}
