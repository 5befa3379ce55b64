use fastrand::Rng;
use stillpoint_alloc::System;
use stillpoint_codegen::ir::{
    BinaryOp, Builder, Condition, Declaration, Func, Module, Type, UnaryOp,
};
use stillpoint_codegen::{Compiler, Observer, Options, Snapshot, Target, Tier, interp, text};

const VARIABLES: usize = 5;

/// A block that does `target = 3 * a + b + 1` for each step, then goes one of two ways.
struct Source {
    steps: Vec<[usize; 3]>,
    ways: [usize; 2],
    tested: usize,
}

fn evaluate(blocks: &[Source], fuel: u64) -> u64 {
    let (mut values, mut at) = ([0u64; VARIABLES], 0);
    for _ in 1..fuel {
        for &[target, a, b] in &blocks[at].steps {
            values[target] = values[a].wrapping_mul(3).wrapping_add(values[b]).wrapping_add(1);
        }
        at = blocks[at].ways[usize::from(values[blocks[at].tested] & 2 == 0)];
    }
    values.into_iter().fold(0, |hash, value| hash.wrapping_mul(31).wrapping_add(value))
}

fn build(
    blocks: &[Source],
    rng: &mut Rng,
) -> Result<Module<'static>, stillpoint_codegen::OutOfMemory> {
    let mut module = Module::new(&System);
    let signature = module.add_signature(&[Type::I64.into()], &[Type::I64])?;
    let function = module.declare("f", Declaration::new(signature))?;
    let mut b = Builder::new(&mut module, function)?;
    let values: Vec<_> = (0..VARIABLES).map(|_| b.variable(Type::I64).unwrap()).collect();
    let heads: Vec<_> = blocks.iter().map(|_| b.block().unwrap()).collect();
    let (fuel, exit) = (b.variable(Type::I64)?, b.block()?);
    b.set(fuel, b.params(b.entry())[0])?;
    b.jump(heads[0], &[])?;

    b.switch_to(exit);
    let mut hash = b.i64(0)?;
    for &variable in &values {
        let (scaled, value) = (b.binary_imm(BinaryOp::Mul, hash, 31)?, b.get(variable)?);
        hash = b.binary(BinaryOp::Add, scaled, value)?;
    }
    b.ret(&[hash])?;

    let mut order: Vec<_> = blocks.iter().zip(&heads).collect();
    rng.shuffle(&mut order);
    for (source, &head) in order {
        b.switch_to(head);
        let (left, body) = (b.get(fuel)?, b.block()?);
        let left = b.binary_imm(BinaryOp::Sub, left, 1)?;
        b.set(fuel, left)?;
        b.branch(left, (body, &[]), (exit, &[]))?;
        b.switch_to(body);
        for &[target, x, y] in &source.steps {
            if rng.bool() {
                b.switch_to(exit);
                b.switch_to(body);
            }
            let (x, y) = (b.get(values[x])?, b.get(values[y])?);
            let scaled = b.binary_imm(BinaryOp::Mul, x, 3)?;
            let sum = b.binary(BinaryOp::Add, scaled, y)?;
            let sum = b.binary_imm(BinaryOp::Add, sum, 1)?;
            b.set(values[target], sum)?;
        }
        let tested = b.get(values[source.tested])?;
        let bit = b.binary_imm(BinaryOp::And, tested, 2)?;
        b.branch(bit, (heads[source.ways[0]], &[]), (heads[source.ways[1]], &[]))?;
    }
    b.finish().map(|()| module)
}

/// The graphs are random, so many are irreducible or have unreachable blocks.
#[test]
fn variables_keep_their_values_in_any_graph_built_in_any_order() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(1..9);
        let blocks: Vec<_> = (0..count)
            .map(|_| Source {
                steps: (0..rng.usize(..4))
                    .map(|_| [(); 3].map(|()| rng.usize(..VARIABLES)))
                    .collect(),
                ways: [(); 2].map(|()| rng.usize(..count)),
                tested: rng.usize(..VARIABLES),
            })
            .collect();
        let module = build(&blocks, &mut rng).unwrap();
        let mut result = [0];
        interp::run(&module, module.find("f").unwrap(), &[30], &mut result, &mut ()).unwrap();
        assert_eq!(result[0], evaluate(&blocks, 30).into(), "seed {seed}");
    }
}

/// Variables get their parameters last, unlike those of the text form. Here one is the condition of a select that
/// feeds it, so all of the select is read although only its low half is returned.
#[test]
fn narrowing_follows_a_late_parameter_back_to_its_own_select()
-> Result<(), stillpoint_codegen::OutOfMemory> {
    struct Narrowed(String);
    impl Observer for Narrowed {
        fn after_pass(&mut self, pass: &'static str, _: Func, code: Snapshot<'_>) {
            if pass == "narrow" {
                self.0 = code.to_string();
            }
        }
    }
    let mut module = Module::new(&System);
    let signature = module.add_signature(&[Type::I64.into()], &[Type::I64])?;
    let f = module.declare("f", Declaration::new(signature))?;
    let mut b = Builder::new(&mut module, f)?;
    let x = b.params(b.entry())[0];
    let (last, trips) = (b.variable(Type::I64)?, b.variable(Type::I64)?);
    let (head, out) = (b.block()?, b.block()?);
    b.set(last, x)?;
    b.jump(head, &[])?;
    b.switch_to(head);
    let (condition, twice) = (b.get(last)?, b.binary(BinaryOp::Add, x, x)?);
    let other = b.binary_imm(BinaryOp::Add, x, 7)?;
    let chosen = b.select(condition, twice, other)?;
    b.set(last, chosen)?;
    let before = b.get(trips)?;
    let after = b.binary_imm(BinaryOp::Add, before, 1)?;
    b.set(trips, after)?;
    let more = b.compare_imm(Condition::Ult, after, 2)?;
    b.branch(more, (head, &[]), (out, &[]))?;
    b.switch_to(out);
    let low = b.unary(UnaryOp::Trunc, chosen)?;
    let result = b.unary(UnaryOp::Zext, low)?;
    b.ret(&[result])?;
    b.finish()?;

    let (mut narrowed, mut result) = (Narrowed(String::new()), [1]);
    let compiler = Compiler::new(&System, Target::default(), Options::new(Tier::Opt));
    compiler.compile_observed(&mut module, &mut narrowed).unwrap();
    let module = text::parse(&narrowed.0, &System).unwrap();
    interp::run(&module, module.find("f").unwrap(), &[1 << 31], &mut result, &mut ()).unwrap();
    assert_eq!(result, [0]);
    Ok(())
}
