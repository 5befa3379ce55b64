//! The seeded generator of IR programs.
//!
//! Every program is well defined and ends, by construction: each value has a [`Kind`] that says what
//! may be done with it, and each loop and call is paid for from a budget. Each program draws its own
//! mix of features and statements (swarm testing), so that some are dense in any one of them.

mod body;
mod bounds;
mod calls;
mod checks;
mod control;
mod far;
mod loops;
mod memory;
mod numbers;
mod special_loops;
mod speculation;
mod support;
mod tagged;
mod tracks;

use std::cell::RefCell;

use fastrand::Rng;
use stillpoint_alloc::System;
use stillpoint_codegen::ir::{
    CallKind, Declaration, Func, Gc, Inline, Module, Param, Strategy, Tags, Type,
};
use stillpoint_mem::Fallible;
use stillpoint_runtime::heap::Emitter;

use super::case::Case;
use super::engines::Setup;
use super::imports::IMPORTS;
use super::world::offsets;
use crate::choices::Tape;
use body::{Body, STATEMENTS, STORE};

/// What a value is, and so what may be done with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Number(Type),
    /// An object of two references and four words.
    Object,
    /// An object or null.
    Nullable,
    /// An object, with any spare bits set, or an immediate. It is never stored.
    Tagged,
    /// Two nullable references in a `ref2`.
    Pair,
    /// A reference that is this many bytes past a plain word.
    Cursor(i32),
    /// A reference to a plain word, or null.
    MaybeCursor,
    /// The address of a plain word of a frame or the context.
    Word,
    /// The address of a root there.
    Root,
    /// A parameter of so many bytes, passed in memory. It is then a `Word`.
    Copy(u32),
}

const I32: Kind = Kind::Number(Type::I32);
const I64: Kind = Kind::Number(Type::I64);
/// Where an object's plain words start, and how many there are.
const WORDS_AT: i32 = 16;
const WORDS: i32 = 4;
/// The bias of a cursor that is far outside its object, and too large for a hardened target to encode.
const FAR: i32 = 70_000;

impl Kind {
    fn ty(self) -> Type {
        match self {
            Kind::Number(ty) => ty,
            Kind::Object | Kind::Nullable | Kind::Tagged => Type::Ref,
            Kind::Cursor(_) | Kind::MaybeCursor => Type::Ref,
            Kind::Pair => Type::Ref2,
            Kind::Word | Kind::Root | Kind::Copy(_) => Type::I64,
        }
    }

    fn is_derived(self) -> bool {
        matches!(self, Kind::Cursor(_) | Kind::MaybeCursor)
    }

    fn needs_collector(self) -> bool {
        self.ty().has_refs() || self == Kind::Root
    }
}

/// A generated function, as its callers see it.
#[derive(Clone)]
struct Callable {
    id: Func,
    params: Vec<Kind>,
    results: Vec<Kind>,
    strategy: Option<Gc>,
    is_leaf: bool,
    has_refs: bool,
    /// Its last parameter counts down the calls that it makes to itself.
    recurses: bool,
    /// About how many statements a call runs.
    cost: u32,
}

/// See [`generate_for_collector`]. The last two draw the same random numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Variant {
    Usual,
    Linking,
    Collected { has_barriers: bool },
}

/// What the functions of one program share.
struct Plan {
    setup: Setup,
    /// The kinds in use, each as often as it is to be drawn.
    kinds: Vec<Kind>,
    /// The same for indices into [`STATEMENTS`].
    statements: Vec<usize>,
    strategies: Vec<Gc>,
    functions: Vec<Callable>,
    allocator: Option<Func>,
    constructor: Option<Func>,
    /// Whether stores often put a new object in an older one.
    links_objects: bool,
    /// What emits the write barriers, if the objects are in a heap of the runtime's.
    barriers: Option<Emitter>,
    thrown: Kind,
    tags: Tags,
    has_classes: bool,
    has_encoded_references: bool,
    has_variables: bool,
    /// Whether it uses the results of its bounds checks.
    has_masks: bool,
    has_debug_records: bool,
    /// About how many values each function keeps alive to its end.
    pressure: usize,
    /// One in this many chances to go by way of a huge constant is taken. 0 is never.
    farness: u32,
    /// It chooses the statements for as long as it lasts.
    tape: RefCell<Tape>,
}

fn one_of<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

/// Each of `items` up to a few times, and a third of them not at all.
fn swarm<T: Copy>(rng: &mut Rng, items: impl Iterator<Item = (T, usize)>) -> Vec<T> {
    items.flat_map(|(item, weight)| vec![item; weight * one_of(rng, &[0, 0, 1, 1, 1, 3])]).collect()
}

/// The program from `seed`. It differs with `debug_records` in nothing else.
pub fn generate(seed: u64, debug_records: bool) -> Case {
    build(&mut Rng::with_seed(seed), debug_records, None, Variant::Usual).expect("there is memory")
}

/// A program with the features of that from `seed`, and the statements that `tape` chooses.
pub fn generate_from(seed: u64, tape: Tape) -> Case {
    build(&mut Rng::with_seed(seed), true, Some(tape), Variant::Usual).expect("there is memory")
}

/// A program from `seed` that links many objects, for the tests' heap, and its twin for the runtime's collector.
/// That allocates only through the host, and its stores have write barriers unless a test wants them missed.
pub fn generate_for_collector(seed: u64, has_barriers: bool) -> [Case; 2] {
    [Variant::Linking, Variant::Collected { has_barriers }]
        .map(|it| build(&mut Rng::with_seed(seed), true, None, it).expect("there is memory"))
}

fn build(
    rng: &mut Rng,
    debug_records: bool,
    tape: Option<Tape>,
    variant: Variant,
) -> Fallible<Case> {
    let mut module = Module::new(&System);
    for import in &IMPORTS {
        let mut declaration =
            Declaration::new(module.add_signature(import.params, import.results)?);
        declaration.kind = import.kind;
        module.declare(import.name, declaration)?;
    }
    let mut plan = Plan::new(rng, debug_records);
    if variant != Variant::Usual {
        plan.links_objects = true;
        plan.kinds.extend([Kind::Object; 4]);
        plan.statements.extend(vec![STORE; plan.statements.len() / 4 + 1]);
    }
    if variant == (Variant::Collected { has_barriers: true }) {
        plan.barriers = Some(Emitter::indirect(&mut module, offsets::COLLECTOR)?);
    }
    for _ in 0..one_of(rng, &[1, 1, 1, 2]) {
        let mut strategy = strategy(rng, &mut module)?;
        strategy.encoded_references = plan.has_encoded_references;
        strategy.tags = plan.tags;
        plan.strategies.push(module.add_strategy(strategy)?);
    }
    if rng.bool() {
        let allocator = if matches!(variant, Variant::Collected { .. }) {
            support::host_allocator
        } else {
            support::allocator
        };
        plan.allocator = Some(allocator(&mut module, rng.bool().then_some(plan.strategies[0]))?);
    }
    if rng.bool() {
        plan.constructor = Some(support::constructor(&mut module)?);
    }
    let (count, mut size) = (rng.usize(1..5), one_of(rng, &[4, 8, 12, 20, 40]));
    if let Some(tape) = tape {
        size = (tape.left() / count).clamp(1, 40) as u32;
        plan.tape.replace(tape);
    }
    for index in 0..count {
        let is_entry = index == count - 1;
        let mut function = plan.declare(rng, &mut module, is_entry)?;
        let size = if is_entry { size } else { rng.u32(1..=size) };
        function.cost = Body::build(&mut module, rng, &plan, &function, size)?;
        plan.functions.push(function);
    }
    support::prepare(rng, &mut module, &plan.functions);
    let entry = &plan.functions[count - 1];
    let arguments = entry.params.iter().map(|kind| numbers::bits(rng, kind.ty()).into()).collect();
    Ok(Case { module, entry: entry.id, arguments, setup: plan.setup })
}

fn strategy(rng: &mut Rng, module: &mut Module<'_>) -> Fallible<Strategy> {
    let mut strategy = Strategy::default();
    let Strategy { entry_polls, back_edge_polls, call_safepoints, roots_in_registers, .. } =
        &mut strategy;
    for switch in [entry_polls, back_edge_polls, call_safepoints, roots_in_registers] {
        *switch = rng.u8(..5) != 0;
    }
    strategy.invalidation = rng.u8(..4) == 0;
    strategy.unpolled_trips = one_of(rng, &[0, 0, 4, 40, 40, 1 << 16, u32::MAX]);
    if strategy.unpolled_trips == u32::MAX {
        strategy.unpolled_work = u32::MAX;
    }
    if rng.u8(..5) == 0 {
        strategy.poll = Some(support::poll(module)?);
    }
    Ok(strategy)
}

impl Plan {
    fn new(rng: &mut Rng, has_debug_records: bool) -> Plan {
        let mut setup = Setup::default();
        let odds = [
            ("no_sse", 3),
            ("sse41", 2),
            ("bmi2", 2),
            ("movbe", 2),
            ("popcnt", 2),
            ("endbr", 12),
            ("hardened", 12),
        ];
        let passes = [("no_inline", 5), ("no_merge_tails", 12), ("no_schedule", 2)];
        for (word, _) in odds.into_iter().chain(passes).filter(|&(_, odds)| rng.u8(..odds) == 0) {
            setup.apply(word);
        }
        let optional = [
            (I32, 3),
            (I64, 2),
            (Kind::Number(Type::F32), 1),
            (Kind::Number(Type::F64), 1),
            (Kind::Object, 3),
            (Kind::Nullable, 1),
            (Kind::Pair, 1),
            (Kind::Cursor(0), 1),
            (Kind::Cursor(-WORDS_AT), 1),
            (Kind::Cursor(FAR), 1),
            (Kind::MaybeCursor, 1),
            (Kind::Word, 1),
            (Kind::Root, 1),
        ];
        let usable = optional
            .into_iter()
            .filter(|(kind, _)| setup.target.sse || !kind.ty().is_vector_class());
        let mut kinds = swarm(rng, usable);
        let tags = if rng.u8(..3) == 0 { one_of(rng, &tagged::SCHEMES) } else { Tags::NONE };
        kinds.extend([Kind::Tagged; 4].iter().filter(|_| tags != Tags::NONE));
        kinds.extend([I32, I64]);
        let mut statements = swarm(rng, STATEMENTS.iter().map(|&(weight, _)| weight).enumerate());
        statements.push(0);
        Plan {
            setup,
            kinds,
            statements,
            strategies: Vec::new(),
            functions: Vec::new(),
            allocator: None,
            constructor: None,
            links_objects: false,
            barriers: None,
            thrown: one_of(rng, &[I64, Kind::Object]),
            tags,
            has_classes: rng.bool(),
            has_encoded_references: rng.u8(..3) == 0,
            has_variables: rng.bool(),
            has_masks: rng.bool(),
            has_debug_records,
            pressure: if rng.u8(..100) == 0 { 300 } else { one_of(rng, &[2, 4, 8, 20]) },
            farness: one_of(rng, &[0, 16, 4, 2]),
            tape: RefCell::new(Tape::new(&[])),
        }
    }

    fn kind(&self, rng: &mut Rng, allows: impl Fn(Kind) -> bool) -> Kind {
        std::iter::repeat_with(|| one_of(rng, &self.kinds))
            .find(|&kind| allows(kind))
            .unwrap_or(I64)
    }

    fn declare(
        &self,
        rng: &mut Rng,
        module: &mut Module<'_>,
        is_entry: bool,
    ) -> Fallible<Callable> {
        let (is_leaf, has_refs) = (!is_entry && rng.u8(..5) == 0, rng.u8(..6) != 0);
        let is_usable = |kind: Kind| has_refs || !kind.needs_collector();
        // A leaf cannot allocate, so it is given an object.
        let mut params = Vec::from_iter((is_leaf && has_refs).then_some(Kind::Object));
        for _ in 0..one_of(rng, &[0, 1, 2, 2, 3, 4, 8, 20]) {
            params.push(match rng.u8(..12) {
                _ if is_entry => self.kind(rng, |kind| matches!(kind, Kind::Number(_))),
                0 => Kind::Copy(one_of(rng, &[8, 15, 24, 100, 127])),
                _ => self.kind(rng, |kind| is_usable(kind) && (is_leaf || !kind.is_derived())),
            });
        }
        let recurses = !is_entry && rng.u8(..8) == 0;
        params.extend(recurses.then_some(I32));
        let mut results = vec![I64];
        let may_return =
            |kind: Kind| !kind.is_derived() && !matches!(kind, Kind::Word | Kind::Root);
        for _ in 0..one_of(rng, &[0, 0, 1, 3, 7]) {
            let kind = self.kind(rng, |kind| is_usable(kind) && may_return(kind));
            let alike = results
                .iter()
                .filter(|it| it.ty().is_vector_class() == kind.ty().is_vector_class());
            results.extend((alike.count() < 4).then_some(kind));
        }
        results.drain(..usize::from(!is_entry && rng.u8(..6) == 0));

        let signature = support::signature(module, &params, &results)?;
        let mut declaration = Declaration::new(signature);
        declaration.kind = if is_leaf { CallKind::Leaf } else { CallKind::Compiled };
        declaration.keeps_immutable = rng.bool();
        let has_strategy = has_refs && !is_leaf && rng.u8(..8) != 0;
        declaration.strategy = has_strategy.then(|| one_of(rng, &self.strategies));
        declaration.inline =
            one_of(rng, &[Inline::Auto, Inline::Auto, Inline::Always, Inline::Never]);
        declaration.internal = !is_entry && rng.bool();
        let name = if is_entry { "entry".into() } else { format!("f{}", self.functions.len()) };
        let (id, strategy) = (module.declare(&name, declaration)?, declaration.strategy);
        Ok(Callable { id, params, results, strategy, is_leaf, has_refs, recurses, cost: 0 })
    }
}

impl From<Kind> for Param {
    fn from(kind: Kind) -> Param {
        match kind {
            Kind::Copy(size) => Param::InMemory { size, align: if size == 24 { 16 } else { 8 } },
            _ => Param::Value(kind.ty()),
        }
    }
}
