//! Lowers managed eBPF to IR.
//!
//! It needs an [`Analysis`], with or without facts. It guarantees the rules of `model::value`: each check
//! that the facts do not make needless is a guard, and each instruction's source place is its `Pc`.
//! It walks the analysis' SSA graph once, in order, and gives each node the cheapest form that its
//! facts and its demand allow.

mod allocate;
mod arithmetic;
mod bounds;
mod bytes;
mod call;
mod check;
mod control;
mod frame;
mod imports;
mod locate;
mod memory;
mod plan;
mod polls;
mod recent;
mod value;

use core::fmt::Write;

use stillpoint_codegen::ir;
use stillpoint_codegen::ir::{Builder, Declaration, Func, Gc, Module, Sig, Strategy, Type, Value};
use stillpoint_mem::{Fallible, Id, Memory, Unique, Vec};

use self::imports::Imports;
use self::recent::Recent;
use self::value::{Form, Val};
use crate::abi::{ObjectId, Plan, Services};
use crate::analysis::{Analysis, BlockId, Boundary, NodeId, Settings};
use crate::model::{Code, EntryKind, ErrorKind, FunctionId, Static};

/// What the host's options come to.
pub struct Choices {
    pub analysis: Settings,
    /// Whether the IR goes to the fast tier.
    pub is_fast: bool,
    pub has_polls: bool,
    pub has_barriers: bool,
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

/// The tables that lowering fills in as it goes.
struct Tables<'a> {
    imports: Imports,
    funcs: Vec<'a, Func>,
    vals: Vec<'a, Option<Val>>,
    blocks: Vec<'a, Option<ir::Block>>,
    unpolled: Vec<'a, u32>,
    operands: Vec<'a, Value>,
    observed: Observed<'a>,
}

/// The objects whose virtual address the code reads.
struct Observed<'a> {
    all: bool,
    objects: Vec<'a, bool>,
}

/// Builds one IR function.
struct Lowerer<'l, 'a> {
    b: Builder<'l, 'a>,
    analysis: &'l Analysis<'l>,
    plan: &'l Plan<'a>,
    imports: &'l mut Imports,
    /// For each function of the program.
    funcs: &'l [Func],
    /// For each node and each block of the graph.
    vals: &'l mut [Option<Val>],
    blocks: &'l mut [Option<ir::Block>],
    /// For each block, the most work that a path has done since its last poll, loops aside.
    unpolled: &'l mut [u32],
    /// The arguments of the call or the edges being built.
    operands: &'l mut Vec<'a, Value>,
    observed: &'l mut Observed<'a>,
    function: FunctionId,
    /// At most the length of the entry's memory, in the current block.
    length: NodeId,
    /// The block that starts the innermost loop around the current one.
    header: Option<BlockId>,
    /// A small object that was allocated since the last safepoint, and so is still young.
    fresh: Option<Value>,
    recent: Recent,
    /// Whether the IR goes to the fast tier, which hoists and merges nothing.
    is_fast: bool,
    has_barriers: bool,
    checks: usize,
}

/// What an IR function is for.
#[derive(Clone, Copy)]
enum Role {
    Body,
    /// Calls the body with what the host gives an entry.
    Entry(EntryKind),
    /// Calls the body with what `callx` gives any function.
    Indirect,
}

#[inline(never)]
pub fn lower<'a>(
    code: &Code<'_>,
    options: &Choices,
    services: Services,
    memory: Memory<'a>,
) -> Result<Unique<'a, Lowered<'a>>, ErrorKind> {
    let analysis = Analysis::new(code, options.analysis, memory)?;
    let mut lowered = Lowered::empty(memory)?;
    lowered.plan.place(&analysis)?;
    lowered.analysed = analysis.is_solved();
    lowered.settle(&analysis, options, services, memory)?;
    Ok(lowered)
}

fn signature(
    module: &mut Module<'_>,
    analysis: &Analysis<'_>,
    boundary: Boundary,
) -> Fallible<Sig> {
    let types = |node| Form::of(analysis, node).types();
    let params: heapless::Vec<_, { 2 * call::ARGUMENTS }> =
        boundary.parameters().flat_map(types).map(Into::into).collect();
    let results: heapless::Vec<_, 2> = types(boundary.result()).collect();
    module.add_signature(&params, &results)
}

impl<'a> Lowered<'a> {
    /// It is boxed, to spare the stack.
    #[inline(never)]
    fn empty(memory: Memory<'a>) -> Fallible<Unique<'a, Self>> {
        let (module, plan) = (Module::in_memory(memory), Plan::empty(memory));
        let (entries, indirect) = (Vec::new(memory), Vec::new(memory));
        let lowered = Lowered { module, plan, entries, indirect, checks: 0, analysed: false };
        Unique::new(lowered, |it| it, memory)
    }

    /// Builds the module. Most sites need no virtual address, which is a word of each object. The
    /// opt tier assumes that none does, and builds again if that was wrong.
    #[inline(never)]
    fn settle(
        &mut self,
        analysis: &Analysis<'_>,
        options: &Choices,
        services: Services,
        memory: Memory<'a>,
    ) -> Result<(), ErrorKind> {
        let mut tables = Tables {
            imports: Imports::new(services),
            funcs: Vec::with_capacity(analysis.code.functions.len(), memory)?,
            vals: Vec::filled(analysis.graph.nodes.len(), None, memory)?,
            blocks: Vec::filled(analysis.graph.blocks.len(), None, memory)?,
            unpolled: Vec::filled(analysis.graph.blocks.len(), 0, memory)?,
            operands: Vec::new(memory),
            observed: Observed { all: false, objects: Vec::new(memory) },
        };
        let exposed = analysis.objects().all.values().iter().map(|object| object.exposed);
        tables.observed.objects.extend(exposed)?;
        if !options.is_fast && analysis.is_solved() {
            self.plan.drop_addresses(|_| true);
        }
        loop {
            self.fill(analysis, options, &mut tables)?;
            let Observed { all, objects } = &tables.observed;
            let is_hidden = |id: ObjectId| !all && !objects[id.index()];
            if self.plan.objects.iter().all(|(id, object)| object.layout.address || is_hidden(id)) {
                return Ok(());
            }
            self.plan.drop_addresses(is_hidden);
            (self.module, tables.imports) = (Module::in_memory(memory), Imports::new(services));
        }
    }

    fn fill(
        &mut self,
        analysis: &Analysis<'_>,
        options: &Choices,
        tables: &mut Tables<'a>,
    ) -> Result<(), ErrorKind> {
        self.checks = 0;
        self.entries.clear();
        self.indirect.clear();
        tables.funcs.clear();
        tables.unpolled.fill(0);
        let mut strategy = Strategy::default();
        (strategy.back_edge_polls, strategy.return_polls) = [options.has_polls; 2].into();
        // A word that holds a reference is only ever loaded as one.
        strategy.encoded_references = false;
        let (code, gc) = (analysis.code, self.module.add_strategy(strategy)?);
        for function in code.functions.ids() {
            tables.funcs.push(self.declare(analysis, gc, function, Role::Body)?)?;
        }
        for (id, function) in code.functions.iter() {
            self.build(analysis, options, tables, tables.funcs[id.index()], id, Role::Body)?;
            if function.address_taken {
                let func = self.declare(analysis, gc, id, Role::Indirect)?;
                self.build(analysis, options, tables, func, id, Role::Indirect)?;
                self.indirect.push((analysis.objects().of_static(Static::Function(id)), func))?;
            }
        }
        for entry in &code.entries {
            let (mut func, role) = (tables.funcs[entry.function.index()], Role::Entry(entry.kind));
            if analysis.graph.bodies[entry.function].sole_entry.is_none() {
                func = self.declare(analysis, gc, entry.function, role)?;
                self.build(analysis, options, tables, func, entry.function, role)?;
            }
            self.entries.push(func)?;
        }
        Ok(())
    }

    fn declare(
        &mut self,
        analysis: &Analysis<'_>,
        gc: Gc,
        function: FunctionId,
        role: Role,
    ) -> Fallible<Func> {
        let (prefix, boundary) = match role {
            Role::Body if analysis.graph.bodies[function].sole_entry.is_some() => {
                ("function", None)
            }
            Role::Body => ("function", Some(Boundary::of(function))),
            Role::Entry(_) => ("stillpoint_entry", None),
            Role::Indirect => ("stillpoint_indirect", Some(Boundary::INDIRECT)),
        };
        let signature = match boundary {
            Some(boundary) => signature(&mut self.module, analysis, boundary)?,
            None => self.module.add_signature(&[], &[Type::I64])?,
        };
        let mut declaration = Declaration::new(signature).with_strategy(gc);
        declaration.internal = boundary == Some(Boundary::of(function));
        declaration.keeps_immutable = true;
        let name = analysis.code.text(analysis.code.functions[function].name);
        if matches!(role, Role::Body) && !name.is_empty() {
            return self.module.declare(name, declaration);
        }
        // The longest prefix and the largest index fit.
        let mut numbered = heapless::String::<32>::new();
        let _ = write!(numbered, "{prefix}_{}", function.index());
        self.module.declare(&numbered, declaration)
    }

    #[inline(never)]
    fn build(
        &mut self,
        analysis: &Analysis<'_>,
        options: &Choices,
        tables: &mut Tables<'a>,
        func: Func,
        function: FunctionId,
        role: Role,
    ) -> Fallible {
        let mut lowerer = Lowerer {
            b: Builder::new(&mut self.module, func)?,
            analysis,
            plan: &self.plan,
            imports: &mut tables.imports,
            funcs: &tables.funcs,
            vals: &mut tables.vals,
            blocks: &mut tables.blocks,
            unpolled: &mut tables.unpolled,
            operands: &mut tables.operands,
            observed: &mut tables.observed,
            function,
            length: Boundary::INDIRECT.result(),
            header: None,
            fresh: None,
            recent: Recent::default(),
            is_fast: options.is_fast,
            has_barriers: options.has_barriers,
            checks: 0,
        };
        match role {
            Role::Body => lowerer.body()?,
            Role::Entry(kind) => lowerer.adapter(Some(kind))?,
            Role::Indirect => lowerer.adapter(None)?,
        }
        self.checks += lowerer.checks;
        lowerer.b.finish()
    }
}
