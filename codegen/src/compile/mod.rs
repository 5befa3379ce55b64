//! The compiler, and the driver that runs the pass table over a module.

mod by_hand;
mod observer;
#[cfg(feature = "opt")]
mod opt_tier;
mod passes;

use stillpoint_mem::{Allocator, Arena, Memory, Unique, Vacant, Vec};

use observer::Stage;
pub use observer::{Observer, Snapshot};

use passes::{GC_PASSES, IrPass, LEAN_FAST_GC_PASSES, LEAN_GC_PASSES, ir_passes};

use crate::analysis::{Flow, SharedFlow, Unit};
use crate::inline::{self, CallGraph};
use crate::ir::{Func, Function, Module};

use crate::x64::{ModuleEmitter, Object, Target, fast};
use crate::{Error, Options, Tier, Verify, gc, verify};

/// Compiles modules for one target. It keeps nothing from one compile to the next.
///
/// ```
/// use stillpoint_codegen::{Compiler, Options, Target, text};
/// # use allocator_api2::alloc::Global;
///
/// let mut module = text::parse("func @same(x: i64) -> i64 {\n return x\n }", &Global)?;
/// let compiler = Compiler::new(&Global, Target::default(), Options::default());
/// let object = compiler.compile(&mut module)?;
/// assert_eq!(object.functions().len(), 1);
/// # Ok::<(), Box<dyn core::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Compiler<'a> {
    memory: Memory<'a>,
    target: Target,
    options: Options,
}

impl<'a> Compiler<'a> {
    /// A compiler that takes all its memory, and that of its objects, from `allocator`.
    pub fn new(allocator: &'a (impl Allocator + Sync), target: Target, options: Options) -> Self {
        Self::in_memory(Memory::new(allocator), target, options)
    }

    /// As [`Self::new`], for an allocator whose type is already erased.
    pub fn in_memory(memory: Memory<'a>, target: Target, options: Options) -> Self {
        Compiler { memory, target, options }
    }

    /// The names of the passes of `tier`, in order, as an [`Observer`] hears them.
    pub fn passes(tier: Tier) -> impl Iterator<Item = &'static str> {
        let names = [VERIFY, INLINE].into_iter().chain(ir_passes(tier, GC_PASSES).map(|it| it.0));
        #[cfg(feature = "opt")]
        let names = names.chain(opt_tier::machine_passes().filter(move |_| tier == Tier::Opt));
        names.chain([EMIT])
    }

    /// Compiles every function of `module` that is not internal, and all that those refer to.
    ///
    /// The passes rewrite the bodies in place. After an error other than [`Error::Invalid`] they may be
    /// half rewritten, and the module is only good for dropping.
    pub fn compile(&self, module: &mut Module<'_>) -> Result<Object<'a>, Error> {
        self.emit(module, &FULL, None)?.finish(module)
    }

    /// As [`Self::compile`], telling `observer` about each pass.
    pub fn compile_observed(
        &self,
        module: &mut Module<'_>,
        observer: &mut dyn Observer,
    ) -> Result<Object<'a>, Error> {
        self.emit(module, &FULL, Some(observer))?.finish(module)
    }

    /// As [`Self::compile`], for a front end that is known to be right and whose IR is valid with nothing
    /// inlined. Only a build with debug assertions verifies it, and calls of `always_inline` functions and of
    /// a strategy's poll function stay calls.
    ///
    /// For the fast tier, every derived reference must also be an `offset` that is used before the next
    /// safepoint, counting the polls of loops and returns. That tier then compiles internal functions too,
    /// whether or not anything refers to them.
    ///
    /// A release build that compiles only this way does not link the verifier. Unless it has the opt tier, nor
    /// does it link the inliner, or what keeps derived references across safepoints. The object is boxed,
    /// which keeps it off the stack while the passes run.
    ///
    /// ```
    /// use stillpoint_codegen::{Compiler, Options, Target, text};
    /// # use allocator_api2::alloc::Global;
    ///
    /// let module = || text::parse("func @twice(x: i64) -> i64 {\n y = add x, x\n return y\n }", &Global);
    /// let compiler = Compiler::new(&Global, Target::default(), Options::default());
    /// let (lean, full) = (compiler.compile_lean(&mut module()?)?, compiler.compile(&mut module()?)?);
    /// assert_eq!(lean.code_size(), full.code_size());
    /// # Ok::<(), Box<dyn core::error::Error>>(())
    /// ```
    pub fn compile_lean(&self, module: &mut Module<'_>) -> Result<Unique<'a, Object<'a>>, Error> {
        let is_opt = cfg!(feature = "opt") && self.options.tier == Tier::Opt;
        let mut emitter = self.emit(module, if is_opt { &LEAN } else { &LEAN_FAST }, None)?;
        self.finish_boxed(&mut emitter, module)
    }

    #[inline(never)]
    fn finish_boxed(
        &self,
        emitter: &mut ModuleEmitter<'a>,
        module: &Module<'_>,
    ) -> Result<Unique<'a, Object<'a>>, Error> {
        Ok(Vacant::new(self.memory)?.fill(emitter.finish(module)?))
    }

    /// Runs a pipeline, up to where the emitter has every function.
    fn emit(
        &self,
        module: &mut Module<'_>,
        pipeline: &'static Pipeline,
        observer: Option<&mut dyn Observer>,
    ) -> Result<Unique<'a, ModuleEmitter<'a>>, Error> {
        if self.options.tier == Tier::Opt && !cfg!(feature = "opt") {
            return Err(Error::TierNotBuilt);
        }
        let (nobody, arena) = (&mut (), Arena::new(self.memory));
        let mut driver = Driver {
            compiler: self,
            pipeline,
            #[cfg(feature = "opt")]
            is_observed: observer.is_some(),
            observer: observer.map_or(nobody as &mut dyn Observer, |observer| observer),
            arena,
        };
        driver.verify(module)?;
        driver.inline_forced(module)?;
        let needed = match pipeline.follows_calls {
            true => driver.inline(module)?,
            false => self.defined_in(module)?,
        };
        let mut emitter = ModuleEmitter::new(self.memory, &self.target, module, &self.options)?;
        for &function in &needed {
            module
                .edit(function, |f, module| driver.compile(f, module, &mut emitter))
                .transpose()?;
        }
        Ok(emitter)
    }

    fn defined_in(&self, module: &Module<'_>) -> Result<Vec<'a, Func>, Error> {
        let mut defined = Vec::new(self.memory);
        defined.extend(module.functions().filter(|&function| module.is_defined(function)))?;
        Ok(defined)
    }
}

// The steps that are no rows of a table, because each changes what the next one works on.
const VERIFY: &str = "verify";
const INLINE: &str = "inline";

const EMIT: &str = "emit";

/// The steps that not every front end needs. The driver reaches them only through this table, so a host
/// that uses just one pipeline does not link what only the other has.
struct Pipeline {
    verifier: Option<&'static Verifier>,
    inline_forced: fn(&mut Module<'_>, &mut dyn FnMut() -> bool) -> Result<(), Error>,
    /// Whether it finds the call graph, to inline by size and to leave out what nothing refers to.
    follows_calls: bool,
    gc_passes: &'static [IrPass],
}

struct Verifier {
    module: fn(&Module<'_>) -> Result<(), Error>,
    function: fn(&Module<'_>, &Function<'_>, &Arena<'_>) -> Result<(), Error>,
    escapes: fn(&Module<'_>) -> Result<(), Error>,
}

static VERIFIER: Verifier = Verifier {
    module: |module| {
        verify::data(module)?;
        Ok(verify::declarations(module)?)
    },
    function: |module, f, arena| verify::function(module, f, arena),
    escapes: verify::escapes,
};

static FULL: Pipeline = Pipeline {
    verifier: Some(&VERIFIER),
    inline_forced: inline::inline_forced,
    follows_calls: true,
    gc_passes: GC_PASSES,
};

static LEAN: Pipeline = Pipeline {
    verifier: if cfg!(debug_assertions) { Some(&VERIFIER) } else { None },
    inline_forced: |_, _| Ok(()),
    follows_calls: true,
    gc_passes: LEAN_GC_PASSES,
};

static LEAN_FAST: Pipeline =
    Pipeline { follows_calls: false, gc_passes: LEAN_FAST_GC_PASSES, ..LEAN };

struct Driver<'c, 'a> {
    compiler: &'c Compiler<'a>,
    pipeline: &'static Pipeline,
    observer: &'c mut dyn Observer,
    #[cfg(feature = "opt")]
    is_observed: bool,
    /// For one pass at a time.
    arena: Arena<'a>,
}

impl<'a> Driver<'_, 'a> {
    /// The verifier, unless the options turn it off.
    fn verifier(&self) -> Option<&'static Verifier> {
        self.pipeline.verifier.filter(|_| self.compiler.options.verify != Verify::Never)
    }

    /// Ends a pass over the IR.
    #[inline(never)]
    fn finish(
        &mut self,
        pass: &'static str,
        f: &Function<'_>,
        module: &Module<'_>,
    ) -> Result<(), Error> {
        self.arena.reset();
        self.observer.after_pass(pass, f.id, Snapshot(Stage::Ir(f, module)));
        let is_due = self.compiler.options.verify == Verify::EachPass && pass != VERIFY;
        let Some(verifier) = self.verifier().filter(|_| is_due) else { return Ok(()) };
        match (verifier.function)(module, f, &self.arena) {
            Err(Error::Invalid(invalid)) => panic!("`{pass}` broke {}", invalid.in_module(module)),
            verdict => verdict,
        }
    }

    #[inline(never)]
    fn verify(&mut self, module: &Module<'_>) -> Result<(), Error> {
        let (target, verifier) = (&self.compiler.target, self.verifier());
        verifier.map_or(Ok(()), |it| (it.module)(module))?;
        if target.blinding.is_some() && module.data_objects().len() != 0 {
            return Err(Error::DataWithBlinding);
        }
        for f in module.functions().filter_map(|function| module.body(function)) {
            start(self.observer, VERIFY)?;
            verifier.map_or(Ok(()), |it| (it.function)(module, f, &self.arena))?;
            let needs = [
                (f.contents.vectors && !target.sse, "SSE"),
                (f.contents.rounding && !target.sse41, "SSE4.1"),
                (f.contents.popcnt && !target.popcnt, "POPCNT"),
            ];
            if let Some((_, feature)) = needs.into_iter().find(|&(is_missing, _)| is_missing) {
                return Err(Error::MissingFeature { function: f.id, feature });
            }
            self.finish(VERIFY, f, module)?;
        }
        Ok(())
    }

    /// Inlines what both tiers do, and then checks the one rule that depends on that.
    #[inline(never)]
    fn inline_forced(&mut self, module: &mut Module<'_>) -> Result<(), Error> {
        for function in module.functions() {
            #[cfg(feature = "debug")]
            module.edit(function, crate::debug::fix_declarations).transpose()?;
            #[cfg(not(feature = "debug"))]
            module.edit(function, |f, _| f.debug_records.clear());
        }
        (self.pipeline.inline_forced)(module, &mut || self.observer.is_cancelled())?;
        self.verifier().map_or(Ok(()), |it| (it.escapes)(module))
    }

    /// Inlines by size, if the options say so. Gives the functions that are needed afterwards, in the
    /// order declared.
    #[inline(never)]
    fn inline(&mut self, module: &mut Module<'_>) -> Result<Vec<'a, Func>, Error> {
        let arena = Arena::new(self.compiler.memory);
        let graph = CallGraph::new(module, &arena)?;
        #[cfg(feature = "opt")]
        let mut inliner = inline::Inliner::new(module, &graph, inline::Round::BySize, &arena)?;
        for &function in graph.order {
            let inlined = module.edit(function, |f, module| {
                start(self.observer, INLINE)?;
                #[cfg(feature = "opt")]
                if self.compiler.options.tier == Tier::Opt {
                    inliner.run(f, module)?;
                }
                gc::note_encoded_references(f, module);
                #[cfg(feature = "opt")]
                self.offer_by_size(f, module, &mut inliner)?;
                self.finish(INLINE, f, module)
            });
            inlined.transpose()?;
        }
        #[cfg(feature = "opt")]
        let graph = if inliner.has_offers() { CallGraph::new(module, &arena)? } else { graph };
        let mut needed = Vec::new(self.compiler.memory);
        needed.extend(graph.reached())?;
        Ok(needed)
    }

    /// Runs the passes over `f`, and then the back end.
    #[inline(never)]
    fn compile(
        &mut self,
        f: &mut Function<'_>,
        module: &Module<'_>,
        out: &mut ModuleEmitter<'_>,
    ) -> Result<(), Error> {
        let Compiler { memory, target, options } = self.compiler;
        let mut passes = ir_passes(options.tier, self.pipeline.gc_passes);
        let mut analyses = Arena::tight(*memory);
        loop {
            analyses.reset();
            let flow = &SharedFlow::new(f, &analyses);
            while flow.is_current(f) {
                let Some((name, run)) = passes.next() else {
                    self.generate(f, module, flow.get(f)?, out, &analyses)?;
                    self.arena.reset();
                    self.observer.after_pass(EMIT, f.id, Snapshot(Stage::Emitted));
                    return Ok(());
                };
                start(self.observer, name)?;
                run(Unit { f, module, flow, arena: &mut self.arena }, target)?;
                self.finish(name, f, module)?;
            }
        }
    }

    fn generate(
        &mut self,
        f: &Function<'_>,
        module: &Module<'_>,
        flow: &Flow<'_>,
        out: &mut ModuleEmitter<'_>,
        analyses: &Arena<'_>,
    ) -> Result<(), Error> {
        #[cfg(feature = "opt")]
        if self.compiler.options.tier == Tier::Opt {
            if self.generate_through_mir(f, module, flow, out)? {
                return Ok(());
            }
            self.arena.reset();
        }
        start(self.observer, EMIT)?;
        fast::compile(f, module, flow, out, analyses)
    }
}

fn start(observer: &mut dyn Observer, pass: &'static str) -> Result<(), Error> {
    if observer.is_cancelled() {
        return Err(Error::Cancelled);
    }
    observer.before_pass(pass);
    Ok(())
}
