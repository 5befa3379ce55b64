//! Lowers managed eBPF to IR. `docs/internals/analysis.md` is the tour.
//!
//! It needs an [`Analysis`], with or without facts. It guarantees the rules of `model::value`: each check
//! that the facts do not make needless is a guard, and each instruction's source place is its `Pc`.
//! It walks the analysis' SSA graph once, in order, and gives each node the cheapest form that its
//! facts and its demand allow.
//!
//! ```text
//! ldxb r0, [r1+9]     v1 = load [context+len]         ; of the entry's memory
//! exit                v2 = bounds 9, 1, v1
//!                     v3 = load [context+data]
//!                     v4 = add v3, v2
//!                     v5 = load.8 [v4]
//!                     return v5
//! ```
//!
//! The examples in this folder leave out attributes and the details of guards. In their IR, `r1` stands
//! for the word of that register: a number's bits, or a pointer's offset from its owner.
//!
//! | state | in | job |
//! | --- | --- | --- |
//! | [`FunctionLowerer`] | `function` | walks the graph, and owns the next five |
//! | `NodeValues` | `value` | has the IR value of each node |
//! | `AccessChecks` | `check` | emits the checks, and remembers those that have passed |
//! | `Mutator` | `allocate` | allocates, and knows which stores need no barrier |
//! | `FunctionCalls` | `call` | calls the program's functions |
//! | `UnpolledWork` | `polls` | bounds the work between two polls |
//! | [`IrEmitter`] | `emit` | appends the IR. Each of the others is given it, as `e` |

mod allocate;
mod arithmetic;
mod bounds;
mod bytes;
mod call;
mod check;
mod contest;
mod convention;
mod emit;
mod frame;
mod fuel;
mod function;
mod helper;
mod measure;
mod memory;
mod pairs;
mod plan;
mod polls;
mod value;

use core::fmt::Write;

use stillpoint_codegen::ir::{Builder, Declaration, Func, Gc, Module, Strategy, Type};
use stillpoint_mem::{Fallible, Id, Memory, Unique, Vacant, Vec};

use self::emit::{AddressUses, HostImports, IrEmitter, ModuleNeeds};
use self::function::{FunctionLowerer, FunctionRole};
use crate::abi::{HostAddresses, ObjectId, Plan};
use crate::analysis::{Analysis, Formals, Settings};
use crate::model::{Bytecode, ErrorKind, FunctionId, Static};

/// What the host's options come to.
pub struct Choices {
    pub analysis: Settings,
    /// Whether the IR goes to the fast tier.
    pub is_fast: bool,
    pub has_polls: bool,
    pub has_barriers: bool,
    pub is_metered: bool,
    pub host: HostAddresses,
}

/// A program as IR, and what running it takes.
pub struct Lowered<'a> {
    pub module: Module<'a>,
    pub plan: Plan<'a>,
    /// What the host calls for each entry. It takes nothing and returns the bits of `r0`.
    pub entries: Vec<'a, Func>,
    /// Each function that `callx` may reach, and what it calls for that.
    pub indirect: Vec<'a, (ObjectId, Func)>,
    /// The guards that check an owner, bounds or writability.
    pub checks: usize,
    /// Whether the analysis gave facts.
    pub analysed: bool,
}

#[inline(never)]
pub fn lower<'a>(
    code: &Bytecode<'_>,
    choices: &Choices,
    memory: Memory<'a>,
) -> Result<Unique<'a, Lowered<'a>>, ErrorKind> {
    let mut analysis = Analysis::new(code, choices.analysis, memory)?;
    let mut lowered = Lowered::empty(&analysis, memory)?;
    (lowered.plan.reads_limits, lowered.plan.is_metered) = (choices.is_fast, choices.is_metered);
    // Most sites need no virtual address, which is a word of each object. The opt tier assumes that
    // none does, and builds once more if that was wrong.
    if !choices.is_fast && analysis.is_solved() {
        lowered.plan.keep_addresses(|_| false);
    }
    loop {
        let uses = lowered.build(&analysis, choices, memory)?;
        let lacks_address =
            lowered.plan.objects.iter().any(|(id, it)| !it.layout.address && uses.contains(id));
        if !analysis.describe(|class| uses.has_header(class)) && !lacks_address {
            return Ok(lowered);
        }
        if lacks_address {
            lowered.plan.keep_addresses(|id| uses.contains(id));
        }
        lowered.module = Module::in_memory(memory);
    }
}

impl<'a> Lowered<'a> {
    /// It is boxed, to spare the stack.
    #[inline(never)]
    fn empty(analysis: &Analysis, memory: Memory<'a>) -> Result<Unique<'a, Self>, ErrorKind> {
        let (place, plan) = (Vacant::new(memory)?, Plan::new(analysis, memory)?);
        let module = Module::in_memory(memory);
        let (entries, indirect, analysed) =
            (Vec::new(memory), Vec::new(memory), analysis.is_solved());
        Ok(place.fill(Lowered { module, plan, entries, indirect, checks: 0, analysed }))
    }

    /// Fills the empty module.
    #[inline(never)]
    fn build(
        &mut self,
        analysis: &Analysis<'_>,
        choices: &Choices,
        memory: Memory<'a>,
    ) -> Fallible<AddressUses<'a>> {
        let mut strategy = Strategy::default();
        (strategy.back_edge_polls, strategy.return_polls) = [choices.has_polls; 2].into();
        // A word that holds a reference is only ever loaded as one.
        strategy.encoded_references = false;
        let (code, graph, gc) =
            (analysis.code, &analysis.graph, self.module.add_strategy(strategy)?);
        let mut bodies = Vec::with_capacity(code.functions.len(), memory)?;
        for function in code.functions.ids() {
            bodies.push(declare(
                &mut self.module,
                analysis,
                gc,
                (function, FunctionRole::Body),
            )?)?;
        }

        let addresses = AddressUses::new(analysis, memory)?;
        let mut needs = ModuleNeeds {
            imports: HostImports::new(choices.host, code.helpers.len(), memory)?,
            addresses,
        };
        let mut lowerer = FunctionLowerer::new(graph, &bodies, choices.has_barriers, memory)?;
        let define: &mut dyn FnMut(_, _) -> _ = &mut |function: FunctionId, role| {
            let func = match role {
                FunctionRole::Body => bodies[function.index()],
                _ => declare(&mut self.module, analysis, gc, (function, role))?,
            };
            let b = Builder::new(&mut self.module, func)?;
            let mut e =
                IrEmitter::new(b, analysis, &self.plan, function, choices.is_fast, &mut needs);
            lowerer.lower(&mut e, role)?;
            e.b.finish().map(|()| func)
        };
        self.indirect.clear();
        for (id, function) in code.functions.iter() {
            define(id, FunctionRole::Body)?;
            if function.address_taken {
                let object = analysis.objects().of_static(Static::Function(id));
                self.indirect.push((object, define(id, FunctionRole::Indirect)?))?;
            }
        }
        self.entries.clear();
        for entry in &code.entries {
            self.entries.push(match graph.functions[entry.function].sole_entry {
                Some(_) => bodies[entry.function.index()],
                None => define(entry.function, FunctionRole::Entry(entry.context))?,
            })?;
        }
        self.checks = lowerer.checks();
        Ok(needs.addresses)
    }
}

#[inline(never)]
fn declare(
    module: &mut Module<'_>,
    analysis: &Analysis<'_>,
    gc: Gc,
    (function, role): (FunctionId, FunctionRole),
) -> Fallible<Func> {
    let is_entry = analysis.graph.functions[function].sole_entry.is_some();
    let (prefix, formals) = match role {
        FunctionRole::Body => ("function", (!is_entry).then(|| Formals::of(function))),
        FunctionRole::Entry(_) => ("stillpoint_entry", None),
        FunctionRole::Indirect => ("stillpoint_indirect", Some(Formals::INDIRECT)),
    };
    let signature = match formals {
        Some(formals) => convention::signature(module, analysis, formals)?,
        None => module.add_signature(&[], &[Type::I64])?,
    };
    let mut declaration = Declaration::new(signature).with_strategy(gc);
    declaration.internal = role == FunctionRole::Body && !is_entry;
    declaration.keeps_immutable = true;
    let name = analysis.code.text(analysis.code.functions[function].name);
    if role == FunctionRole::Body && !name.is_empty() {
        return module.declare(name, declaration);
    }
    // The longest prefix and the largest index fit.
    let mut numbered = heapless::String::<32>::new();
    let _ = write!(numbered, "{prefix}_{}", function.index());
    module.declare(&numbered, declaration)
}
