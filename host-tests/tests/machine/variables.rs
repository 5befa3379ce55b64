//! Debug variables: the side table, and ranges that are checked against running code.

use std::arch::naked_asm;
use std::cell::RefCell;

use stillpoint_codegen::OutOfMemory;
use stillpoint_codegen::debug::{Home, Meaning, Storage};
use stillpoint_codegen::ir::{
    Access, BinaryOp, Builder, CallKind, Condition, Declaration, Type, UnaryOp, Variable,
};
use stillpoint_codegen::tables::Location;
use stillpoint_codegen::x64::Reg;

use super::*;

const DECLARATIONS: &str = "
    import @use(i64) leaf
    func @f(p: i64, m: memory 24 align 8, x: f64) -> i64 {
        slot $a size 32 align 8
        slot $unused size 8 align 8
        debug_declare 1, $a
        far = add $a, 24
        near = sub far, 8
        debug_declare 2, near
        debug_declare 2, $a
        debug_value 2, p
        field = add 16, m
        debug_declare 3, field
        debug_declare 4, $unused
        four = mul 2:i64, 2
        computed = add $a, four
        debug_declare 5, computed
        pointee = add p, 8
        debug_declare 6, pointee
        debug_value 7, 42:i32
        outside = add $a, 32
        debug_declare 10, outside
        before = sub m, 1
        debug_declare 11, before
        debug_declare 12, 0:i64
        debug_declare 13, x
        debug_declare 14, @use
        call @use(computed)
        call @use(computed)
        return p
    }";

#[test]
fn both_tiers_give_the_same_side_table_and_the_same_variables() {
    let [opt, fast] = TIERS.map(|tier| {
        let object = Compiled::new(parse(DECLARATIONS), tier, with_sse()).object;
        let (mut fixed, mut moving) = (Vec::new(), Vec::new());
        for variable in object.variables() {
            match variable.storage {
                Storage::Fixed { home, frame_offset } => {
                    fixed.push((variable.number, home, frame_offset))
                }
                Storage::Ranges(ranges) => moving.push((variable.number, ranges[0].meaning)),
            }
        }
        let offsets: Vec<_> = fixed.iter().map(|entry| entry.2).collect();
        let start = offsets[0].unwrap();
        assert_eq!(offsets, [Some(start), Some(start + 16), Some(16 + 16), None]);
        let numbers: Vec<_> = moving.iter().map(|entry| entry.0).collect();
        assert_eq!(numbers, [5, 6, 7]);
        assert_eq!(moving[1..], [(6, Meaning::Address(8)), (7, Meaning::Value(Type::I32))]);
        fixed.into_iter().map(|(number, home, _)| (number, home)).collect::<Vec<_>>()
    });
    assert_eq!(opt, fast);
    assert!(matches!(opt[1], (2, Home::Slot { offset: 16, .. })));
    assert_eq!(opt[2], (3, Home::Argument { index: 1, offset: 16 }));
}

#[test]
fn each_inlined_copy_is_a_variable_of_its_own() {
    let source = "
        func @inner(x: i64, m: memory 8 align 8) -> i64 always_inline internal {
            debug_declare 1, m !10
            y: i64 = load [m] volatile !11
            return y !12
        }
        func @outer(x: i64) -> i64 {
            a = call @inner(x, x) !20
            b = call @inner(a, x) !21
            return b !22
        }";
    for tier in TIERS {
        let object = Compiled::new(parse(source), tier, Target::default()).object;
        let mut found = Vec::new();
        for variable in object.variables() {
            assert!(matches!(variable.storage, Storage::Fixed { frame_offset: Some(_), .. }));
            found.push(variable.frames.iter().map(|it| it.position.unwrap()).collect::<Vec<_>>());
        }
        found.sort();
        assert_eq!(found, [[10, 20], [10, 21]]);
    }
}

const VARIABLES: usize = 14;

/// Builds structured code over more variables than there are registers.
struct Generator<'m> {
    b: Builder<'m, 'static>,
    rng: fastrand::Rng,
    variables: Vec<Variable>,
    probe: Func,
    has_records: bool,
    statements_left: usize,
}

impl Generator<'_> {
    fn record(&mut self, number: usize) -> Result<(), OutOfMemory> {
        let value = self.b.get(self.variables[number])?;
        if self.has_records { self.b.debug_value(number as u32, value) } else { Ok(()) }
    }

    fn statements(&mut self, depth: u32) -> Result<(), OutOfMemory> {
        while self.statements_left > 0 && (depth == 0 || self.rng.u8(..6) != 0) {
            self.statements_left -= 1;
            let [target, other] = [(); 2].map(|()| self.rng.usize(..VARIABLES));
            let (b, variable) = (&mut self.b, self.variables[target]);
            let (left, right) = (b.get(variable)?, b.get(self.variables[other])?);
            let value = match self.rng.u8(..12) {
                0..3 => {
                    let number = b.i64(target as i64)?;
                    b.call(self.probe, &[number, left])?;
                    continue;
                }
                3 if depth < 3 => {
                    let (then, join) = (b.block()?, b.block()?);
                    let cond = b.compare(Condition::Ult, left, right)?;
                    b.branch(cond, (then, &[]), (join, &[]))?;
                    b.switch_to(then);
                    self.statements(depth + 1)?;
                    self.b.jump(join, &[])?;
                    self.b.switch_to(join);
                    continue;
                }
                4 if depth < 3 => {
                    self.repeat(depth, target)?;
                    continue;
                }
                5 => b.i64(self.rng.i64(..))?,
                6 => right,
                7 => b.unary(UnaryOp::Trunc, right).and_then(|low| b.unary(UnaryOp::Zext, low))?,
                8 => b.binary(BinaryOp::Mul, left, right)?,
                _ => b.binary(BinaryOp::Add, left, right)?,
            };
            self.b.set(variable, value)?;
            self.record(target)?;
        }
        Ok(())
    }

    /// A loop of three trips, which states one variable again at its top.
    fn repeat(&mut self, depth: u32, restated: usize) -> Result<(), OutOfMemory> {
        let b = &mut self.b;
        let (header, exit, trips) = (b.block()?, b.block()?, b.i64(3)?);
        let left = b.param(header, Type::I64)?;
        b.jump(header, &[trips])?;
        b.switch_to(header);
        self.record(restated)?;
        self.statements(depth + 1)?;
        let left = self.b.binary_imm(BinaryOp::Sub, left, 1)?;
        self.b.branch(left, (header, &[left]), (exit, &[]))?;
        self.b.switch_to(exit);
        Ok(())
    }

    /// Loads the variables from the function's argument, and stores them there at the end.
    fn body(mut self) -> Result<(), OutOfMemory> {
        let (memory, word) = (self.b.params(self.b.entry())[0], Access::BITS_64);
        for number in 0..VARIABLES {
            self.variables.push(self.b.variable(Type::I64)?);
            let value = self.b.load(Type::I64, word, memory, 8 * number as i32)?;
            self.b.set(self.variables[number], value)?;
            self.record(number)?;
        }
        self.statements(0)?;
        for (number, &variable) in self.variables.iter().enumerate() {
            let value = self.b.get(variable)?;
            self.b.store(word, memory, 8 * number as i32, value)?;
        }
        self.b.ret(&[])?;
        self.b.finish()
    }
}

/// A function `main` that calls `probe(number, value)` to say what its variables hold.
fn program(seed: u64, statements: usize, has_records: bool) -> Module<'static> {
    let mut module = Module::new(&System);
    let signature = module.add_signature(&[Type::I64.into(); 2], &[]).unwrap();
    let import = Declaration::import(signature, CallKind::Leaf, probe as *const () as u64);
    let probe = module.declare("probe", import).unwrap();
    let signature = module.add_signature(&[Type::I64.into()], &[]).unwrap();
    let main = module.declare("main", Declaration::new(signature)).unwrap();
    let (b, rng) = (Builder::new(&mut module, main).unwrap(), fastrand::Rng::with_seed(seed));
    let variables = Vec::new();
    Generator { b, rng, variables, probe, has_records, statements_left: statements }
        .body()
        .unwrap();
    module
}

/// What a debugger that has stopped in a callee can recover of its caller.
#[repr(C)]
#[derive(Clone, Copy)]
struct Caller {
    saved: [u64; 4],
    frame_pointer: *const u64,
    return_address: usize,
}

struct Probe {
    number: u32,
    value: u64,
    caller: Caller,
    /// The words under the frame pointer, from the top down.
    frame: Vec<u64>,
}

thread_local!(static PROBES: RefCell<Vec<Probe>> = const { RefCell::new(Vec::new()) });

#[unsafe(naked)]
extern "C" fn probe(number: u64, value: u64) {
    naked_asm!(
        "push rbp; push r14; push r13; push r12; push rbx",
        "mov rdx, rsp",
        "call {}",
        "add rsp, 40",
        "ret",
        sym keep_probe,
    )
}

extern "C" fn keep_probe(number: u64, value: u64, caller: *const Caller) {
    // SAFETY: `probe` has pushed a `Caller`, and the caller's frame is between that and `rbp`.
    let (caller, frame) = unsafe {
        let (bottom, top) = (caller.add(1).cast::<u64>(), (*caller).frame_pointer);
        (*caller, (1..=top.offset_from_unsigned(bottom)).map(|i| *top.sub(i)).collect())
    };
    PROBES.with_borrow_mut(|all| all.push(Probe { number: number as u32, value, caller, frame }));
}

impl Probe {
    fn read(&self, location: Location) -> u64 {
        match location {
            Location::Register(reg) => {
                let index =
                    [Reg::RBX, Reg::R12, Reg::R13, Reg::R14].iter().position(|&it| it == reg);
                self.caller.saved[index.expect("a call destroys the other registers")]
            }
            Location::Stack(offset) => self.frame[(-offset / 8 - 1) as usize],
            Location::Constant(bits) => bits,
            Location::Address(_) => panic!("no variable holds an address"),
        }
    }
}

#[test]
fn a_variable_that_has_a_location_has_its_value_there() {
    for tier in TIERS {
        let (mut probes, mut located) = (0, 0);
        for seed in 0..300 {
            let loaded = Compiled::new(program(seed, 60, true), tier, Target::default()).load();
            let mut memory: [u64; VARIABLES] = std::array::from_fn(|i| 0x1_0000_0003 << i);
            loaded.call("main", &[&raw mut memory as u64]).unwrap();
            let variables: Vec<_> = loaded.compiled.object.variables().collect();
            for probe in PROBES.take() {
                let offset = (probe.caller.return_address - 1 - loaded.code.address()) as u32;
                let variable = variables.iter().find(|it| it.number == probe.number).unwrap();
                let Storage::Ranges(ranges) = variable.storage else { panic!("it has no slot") };
                let here: Vec<_> =
                    ranges.iter().filter(|it| (it.start..it.end).contains(&offset)).collect();
                assert!(here.len() <= 1, "seed {seed} on {tier:?}: {here:?}");
                for range in &here {
                    assert_eq!(probe.read(range.location), probe.value, "seed {seed} on {tier:?}");
                }
                (probes, located) = (probes + 1, located + here.len());
            }
        }
        assert!(2 * located > probes, "{located} of {probes} on {tier:?}");
    }
}

#[test]
fn records_change_no_byte_of_the_code() {
    for (seed, tier) in (0..200).flat_map(|seed| TIERS.map(|tier| (seed, tier))) {
        let [with, without] = [true, false].map(|records| {
            Compiled::new(program(seed, 60, records), tier, Target::default()).object
        });
        assert_eq!((with.variables().len(), without.variables().len()), (VARIABLES, 0));
        assert_eq!(with.code(), without.code(), "seed {seed} on {tier:?}");
    }
}
