//! The known ways to get a stack map wrong that a file test cannot show. `filetests/pitfalls` has the
//! rest.

use stillpoint_alloc::{Budget, System};
use stillpoint_codegen::ir::{Access, Builder, Module, Type};
use stillpoint_codegen::{Compiler, Options, Target, Tier, text};
use stillpoint_mem::Fallible;
use stillpoint_tests::ir::{Case, Setup, isolate};

use crate::TIERS;

const HEAD: &str = "
    strategy moving
    import @new(i64, i64) -> ref host
    import @gc() host
    import @f() -> i64 gc moving";

/// A module whose function `f` has the body that `build` gives it.
fn module_with(build: impl FnOnce(&mut Builder<'_, '_>) -> Fallible) -> Module<'static> {
    let mut module = text::parse(HEAD, &System).unwrap();
    let f = module.find("f").unwrap();
    let mut b = Builder::new(&mut module, f).unwrap();
    build(&mut b).and_then(|()| b.finish()).unwrap();
    module
}

fn allocate(b: &mut Builder<'_, '_>, content: i64) -> Fallible<stillpoint_codegen::ir::Value> {
    let (new, shape) = (b.module().find("new").unwrap(), [b.i64(0)?, b.i64(1)?]);
    let (call, content) = (b.call(new, &shape)?, b.i64(content)?);
    let object = b.result(call, 0);
    b.store(Access::BITS_64, object, 0, content).map(|()| object)
}

/// `t = x; x = new; gc(); use t`, with two joins between the first `x` and its use.
#[test]
fn ssa_construction_keeps_the_old_value_of_a_variable() {
    let module = module_with(|b| {
        let (x, first) = (b.variable(Type::Ref)?, allocate(b, 7)?);
        b.set(x, first)?;
        for _ in 0..2 {
            let (arm, join, never) =
                (b.block()?, b.block()?, b.load(Type::I64, Access::BITS_64, b.context(), 512)?);
            b.branch(never, (arm, &[]), (join, &[]))?;
            b.switch_to(arm);
            allocate(b, 8).and_then(|other| b.set(x, other))?;
            b.jump(join, &[])?;
            b.switch_to(join);
        }
        let t = b.get(x)?;
        allocate(b, 9).and_then(|new| b.set(x, new))?;
        let content = b.load(Type::I64, Access::BITS_64, t, 0)?;
        b.ret(&[content])
    });
    let case = Case {
        entry: module.find("f").unwrap(),
        module,
        arguments: Vec::new(),
        setup: Setup::default(),
    };
    let expected = case.expected().unwrap();
    assert_eq!(expected.outcome, stillpoint_tests::ir::Outcome::Returned(vec![7]));
    for tier in TIERS {
        // SAFETY: this is what `isolate` runs.
        isolate(5, || unsafe { case.agrees(tier, &expected) }.map(drop)).unwrap();
    }
}

/// The peak memory of compiling `safepoints` calls with `live` references across them all.
fn peak(tier: Tier, safepoints: usize, live: i64) -> usize {
    let mut module = module_with(|b| {
        let objects: Vec<_> = (0..live).map(|i| allocate(b, i)).collect::<Fallible<_>>()?;
        let (gc, zero) = (b.module().find("gc").unwrap(), b.i64(0)?);
        (0..safepoints).try_for_each(|_| b.call(gc, &[]).map(drop))?;
        objects.into_iter().try_for_each(|object| b.store(Access::BITS_64, object, 0, zero))?;
        b.ret(&[zero])
    });
    let budget = Budget::unlimited(System);
    let object = Compiler::new(&budget, Target::default(), Options::new(tier)).compile(&mut module);
    assert!(object.unwrap().safepoints() >= safepoints);
    budget.peak()
}

#[test]
fn memory_does_not_grow_with_safepoints_times_values() {
    for tier in TIERS {
        let (few, many) = (peak(tier, 20_000, 2), peak(tier, 20_000, 200));
        assert!(many < few + few / 4, "{tier:?}: {few} bytes with 2 references, {many} with 200");
    }
}
