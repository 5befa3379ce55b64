//! Generated SSA in a neutral form, and its export to each compiler.
//!
//! A program is one function, `(object, trips) -> i64`. It works on a ring of objects that never
//! move, so every compiler's code can run without a collector, but each must emit its stack maps.

pub mod cranelift;
mod generate;
mod llvm;
pub mod pipeline;
pub mod runnable;
pub mod stillpoint;

pub use generate::generate;

/// The usual size of a program.
pub const SMALL: usize = 1_000;

/// The programs of this `size` whose compiles are measured: one, or enough for 20,000 instructions.
pub fn sample(size: usize) -> Vec<Program> {
    (0..20_000u64.div_ceil(size as u64)).map(|seed| generate(size, seed)).collect()
}

pub fn instructions(programs: &[Program]) -> f64 {
    programs.iter().map(|program| program.instructions as f64).sum()
}

/// An index of [`Program::types`].
pub type Value = usize;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Int,
    Ref,
}

#[derive(Clone, Copy)]
pub enum Operand {
    Value(Value),
    Constant(i64),
}

#[derive(Clone, Copy)]
pub enum Op {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

#[derive(Clone, Copy)]
pub enum Inst {
    Binary {
        result: Value,
        op: Op,
        left: Value,
        right: Operand,
    },
    Load {
        result: Value,
        object: Value,
        offset: i32,
    },
    Store {
        value: Value,
        object: Value,
        offset: i32,
    },
    /// A safepoint, which calls [`callee`].
    Call {
        result: Value,
        object: Value,
        number: Value,
    },
}

pub enum Exit {
    Jump {
        target: usize,
        args: Vec<Value>,
    },
    /// To `then` with `args` if `left` is below `right`, unsigned.
    IfBelow {
        left: Operand,
        right: Value,
        then: usize,
        args: Vec<Value>,
        otherwise: usize,
    },
    Return(Value),
}

pub struct Block {
    pub params: Vec<Value>,
    pub insts: Vec<Inst>,
    pub exit: Exit,
}

#[derive(Default)]
pub struct Program {
    pub types: Vec<Type>,
    /// Each comes after those that dominate it. The first has the function's parameters.
    pub blocks: Vec<Block>,
    /// Constants, address offsets and block parameters do not count.
    pub instructions: usize,
    pub safepoints: usize,
}

/// How often each loop goes round.
pub const TRIPS: u64 = 5;
const LINKS: usize = 2;
const FIELDS: usize = 6;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Object {
    links: [*mut Object; LINKS],
    fields: [u64; FIELDS],
}

pub type Entry = unsafe extern "sysv64" fn(*mut Object, u64) -> u64;

/// What every call calls.
unsafe extern "sysv64" fn callee(object: *mut Object, number: u64) -> u64 {
    // SAFETY: programs pass only objects of the ring.
    unsafe { (*object).fields[0] }.wrapping_add(number.rotate_left(5))
}

fn callee_address() -> u64 {
    callee as *const () as u64
}

/// Calls `entry` on a fresh ring `repeats` times, and gives a digest of the result and the ring.
fn exercise(repeats: usize, mut entry: impl FnMut(*mut Object) -> u64) -> u64 {
    const COUNT: usize = 16;
    let mut ring =
        vec![Object { links: [std::ptr::null_mut(); LINKS], fields: [0; FIELDS] }; COUNT];
    let (start, mut rng) = (ring.as_mut_ptr(), fastrand::Rng::with_seed(1));
    let initial: [Object; COUNT] = std::array::from_fn(|index| Object {
        links: [1, 7].map(|step| start.wrapping_add((index + step) % COUNT)),
        fields: std::array::from_fn(|_| rng.u64(..)),
    });
    let mut result = 0;
    for _ in 0..repeats {
        // SAFETY: the ring has `COUNT` objects.
        unsafe { start.copy_from_nonoverlapping(initial.as_ptr(), COUNT) };
        result = entry(start);
    }
    ring.iter()
        .flat_map(|object| object.fields)
        .fold(result, |sum, field| sum.rotate_left(7) ^ field)
}
