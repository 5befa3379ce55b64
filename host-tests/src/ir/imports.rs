//! The host functions that test programs import by name, each written once for all engines.

use std::cell::Cell;
use std::ptr;

use stillpoint_codegen::interp::Bits;
use stillpoint_codegen::ir::{CallKind, Module, Param, Type};
use stillpoint_runtime::{Stack, Trap, Value};

use super::world::{State, World};

/// Set in a deopt id whose values are live only into the call.
pub(super) const LIVE_IN: u64 = 1;
/// Set in a deopt id whose first value is the address of a word, which is recorded in its place.
pub(super) const FIRST_IS_ADDRESS: u64 = 2;

/// Six argument registers, and then the stack.
pub(super) type Words = [u64; 9];

pub(super) struct Import {
    pub name: &'static str,
    pub params: &'static [Param],
    pub results: &'static [Type],
    pub kind: CallKind,
    /// Whether every object moves before it runs.
    collects: bool,
    pub run: fn(&mut World, &Words) -> Result<u64, Trap>,
}

const INT: Param = Param::Value(Type::I64);
const REF: Param = Param::Value(Type::Ref);

const fn host(name: &'static str, params: &'static [Param]) -> Import {
    Import { name, params, results: &[], kind: CallKind::Host, collects: true, run: |_, _| Ok(0) }
}

const fn leaf(name: &'static str, params: &'static [Param]) -> Import {
    Import { kind: CallKind::Leaf, collects: false, ..host(name, params) }
}

fn record(world: &mut World, words: &[u64]) -> Result<u64, Trap> {
    let words: Vec<u64> = words.iter().map(|&word| world.objects().identify(word)).collect();
    world.trace.extend(&words);
    Ok(words.iter().fold(1, |sum: u64, &word| sum.wrapping_mul(31) ^ word))
}

fn throw_if(_: &mut World, words: &Words) -> Result<u64, Trap> {
    if words[0] == 0 { Ok(0) } else { Err(Trap::Thrown(words[1])) }
}

/// The name of the import that records the deopt state of every frame. It is given its call's own id.
pub(super) const OBSERVE: &str = "observe";

pub(super) const IMPORTS: [Import; 12] = [
    Import {
        results: &[Type::Ref],
        run: |world, words| world.allocate(words[0], words[1]),
        ..host("new", &[INT, INT])
    },
    host("gc", &[]),
    host(OBSERVE, &[INT]),
    Import { kind: CallKind::Transition, ..host("stop", &[]) },
    Import { collects: false, ..host("rest", &[]) },
    Import { run: |_, words| Err(Trap::Thrown(words[0])), ..host("throw", &[INT]) },
    Import { run: throw_if, ..host("throw_if", &[INT, INT]) },
    Import { run: throw_if, ..host("throw_ref_if", &[INT, REF]) },
    Import {
        results: &[Type::I64],
        run: |world, words| record(world, words),
        ..host("many", &[INT, REF, INT, INT, INT, INT, INT, REF, INT])
    },
    Import { run: |world, words| record(world, &words[..1]), ..leaf("print", &[INT]) },
    Import {
        results: &[Type::I64],
        run: |world, words| record(world, &words[..7]),
        ..leaf("many_leaf", &[INT, INT, REF, INT, INT, INT, INT])
    },
    Import {
        results: &[Type::I64],
        run: |world, words| record(world, &words[6..]),
        ..leaf("by_value", &[Param::InMemory { size: 24, align: 8 }])
    },
];

impl Import {
    pub fn named(name: &str) -> Option<(usize, &'static Import)> {
        const { &IMPORTS }.iter().enumerate().find(|(_, import)| import.name == name)
    }
}

/// Gives each import of `module` that the harness knows its address.
pub fn link(module: &mut Module<'_>) {
    macro_rules! entries {
        ($($index:literal)*) => { [$(entry::<$index> as *const ()),*] };
    }
    let entries: [_; IMPORTS.len()] = entries!(0 1 2 3 4 5 6 7 8 9 10 11);
    for function in module.functions() {
        if let Some((index, _)) =
            Import::named(module.name(function)).filter(|_| !module.is_defined(function))
        {
            module.declaration_mut(function).address = Some(entries[index].addr() as u64);
        }
    }
}

/// Records one frame of deopt state for the call to [`OBSERVE`] that was given `own_id`.
pub(super) fn record_deopt(
    world: &mut World,
    (id, own_id): (u64, u64),
    values: impl Iterator<Item = Bits>,
) {
    world.trace.push(id);
    for value in values.filter(|_| id & LIVE_IN == 0 || id == own_id) {
        let halves = world.identify(value);
        world.trace.extend(halves);
    }
}

thread_local! {
    /// The state of the compiled code that is running.
    pub(super) static RUNNING: Cell<*const State> = const { Cell::new(ptr::null()) };
}

/// Moves every object, or lets the runtime's collector choose when to, and updates `stack`, the global roots and `held`.
pub(super) fn collect(world: &mut World, stack: &mut Stack<'_>, held: &mut [&mut u64]) {
    if let Some(collected) = &mut world.collected {
        return collected.poll(held).unwrap_or_else(|trap| world.complain(trap.to_string()));
    }
    let (here, state) = ((&raw const stack).addr() as u64, RUNNING.get().addr() as u64);
    let is_fixed = |address: u64| {
        address < 1 << 16
            || address.wrapping_sub(here) < 1 << 21
            || address.wrapping_sub(state) < size_of::<State>() as u64
    };
    let World { heap, roots, .. } = world;
    let verdict = heap.collect(&is_fixed, |visit| {
        roots.iter_mut().chain(held.iter_mut().map(|root| &mut **root)).for_each(&mut *visit);
        stack.visit_roots(|root| {
            let mut word = *root as u64;
            visit(&mut word);
            *root = word as usize;
        });
    });
    if let Err(junk) = verdict {
        world.complain(format!("the collector was given {junk:#x}, which is no object"));
    }
}

pub(super) fn read_deopt(world: &mut World, stack: &Stack<'_>, own_id: u64) {
    let little_endian =
        |bytes: &[u8]| bytes.iter().rfold(0, |bits, &it| bits << 8 | Bits::from(it));
    let frames: Vec<_> = stack.frames().collect();
    for state in frames.iter().rev().flat_map(|frame| frame.deopt()) {
        let values = state.values().enumerate().map(|(i, value)| {
            let is_address =
                i == 0 && state.id() & (FIRST_IS_ADDRESS | LIVE_IN) == FIRST_IS_ADDRESS;
            match value {
                Value::Bits(address) if is_address => {
                    let word = ptr::with_exposed_provenance::<u64>(address as usize);
                    // SAFETY: the id says that this is the address of a word. If the map is wrong, the
                    // crash ends only the process that the test has set apart for the run.
                    unsafe { word.read_unaligned() }.into()
                }
                Value::Bits(bits) => bits.into(),
                Value::Bytes(bytes) if is_address => little_endian(&bytes[..8]),
                Value::Bytes(bytes) => little_endian(bytes),
                Value::Lost => Bits::MAX,
            }
        });
        let values: Vec<Bits> = values.collect();
        record_deopt(world, (state.id(), own_id), values.into_iter());
    }
}

/// The entry of an import. Words beyond those that the caller passed are in its frame, and unused.
#[allow(clippy::too_many_arguments)]
extern "sysv64" fn entry<const INDEX: usize>(
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
    g: u64,
    h: u64,
    i: u64,
) -> u64 {
    let result = serve(&IMPORTS[INDEX], [a, b, c, d, e, f, g, h, i]);
    // SAFETY: this only overwrites registers that it declares, as any callee may.
    unsafe {
        std::arch::asm!(
            ".irp reg, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
            "mov \\reg, -0x2153",
            ".endr",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "pcmpeqd xmm\\n, xmm\\n",
            ".endr",
            clobber_abi("sysv64"),
        );
    }
    result
}

fn serve(import: &Import, mut words: Words) -> u64 {
    // SAFETY: compiled code runs only while its state is set, and has called out.
    let (thread, world) = unsafe { (&(*RUNNING.get()).thread, &mut *(*RUNNING.get()).world.get()) };
    let aligned = std::hint::black_box(0u128);
    if !std::hint::black_box((&raw const aligned).addr()).is_multiple_of(16) {
        world.complain(format!("the stack is misaligned in `{}`", import.name));
    }
    if import.collects {
        let arguments = words.iter_mut().zip(import.params);
        let mut held: Vec<_> =
            arguments.filter(|(_, param)| **param == REF).map(|it| it.0).collect();
        // SAFETY: the thread is at a safepoint, and `running` ends a transition while this looks.
        unsafe { thread.running(&(), || collect(world, &mut thread.stack(), &mut held)) };
    }
    if import.name == OBSERVE {
        // SAFETY: this import is a host function.
        read_deopt(world, &unsafe { thread.stack() }, words[0]);
    }
    let result = (import.run)(world, &words);
    let is_abandoned = world.complaint.is_some() && import.kind != CallKind::Leaf;
    if let Some(trap) = result.err().or(is_abandoned.then_some(Trap::Cancelled)) {
        // SAFETY: no leaf fails, and what is thrown has the type that the program expects.
        unsafe { thread.raise(trap) };
    }
    result.unwrap_or(0)
}
