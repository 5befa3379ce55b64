//! Interprets a function before and after the passes, on the same inputs.

use std::collections::BTreeMap;
use std::string::String;
use std::vec::Vec;
use std::{format, vec};

use allocator_api2::alloc::Global;

use super::expression::{Expr, Premise, RESULT_BYTES, function};
use super::rules::{FIRED, Fired};
use crate::interp::{self, Layout, Machine, Stop};
use crate::ir::{Func, Module, Type};
use crate::{Compiler, Error, Observer, Options, Snapshot, Target, Tier, text, verify};

/// How many expressions share a function.
const BATCH: usize = 48;

/// The values of `x`, `y` and `z`.
pub type Input = [u64; 3];

/// Memory at every address, with bytes that depend on all of it.
#[derive(Default)]
struct Everywhere {
    results: Vec<u8>,
    written: BTreeMap<u64, u8>,
    /// The address and the bytes of the last access elsewhere.
    open: (u64, Vec<u8>),
}

fn first_byte_at(address: u64) -> u8 {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

impl Everywhere {
    fn close(&mut self) {
        for (i, byte) in (0..).zip(self.open.1.drain(..)) {
            match self.open.0.wrapping_add(i) {
                address if byte == first_byte_at(address) => self.written.remove(&address),
                address => self.written.insert(address, byte),
            };
        }
    }
}

impl Machine for Everywhere {
    fn memory(&mut self, address: u64, size: usize, _: Type) -> Option<&mut [u8]> {
        let offset = address.wrapping_sub(Layout::default().context) as usize;
        if offset < self.results.len() {
            return self.results.get_mut(offset..offset + size);
        }
        self.close();
        let byte = |at| self.written.get(&at).copied().unwrap_or(first_byte_at(at));
        self.open.1.extend((0..size as u64).map(|i| byte(address.wrapping_add(i))));
        self.open.0 = address;
        Some(&mut self.open.1)
    }
}

/// How a run ended, its results, and what else it wrote.
pub type Outcome = (Result<(), Stop>, Vec<u8>, BTreeMap<u64, u8>);

/// `last` is the function's fourth argument.
pub fn run(
    module: &Module<'_>,
    function: Func,
    results: usize,
    [x, y, z]: Input,
    last: u64,
) -> Outcome {
    let mut memory = Everywhere { results: vec![0; results * RESULT_BYTES], ..Default::default() };
    let ended =
        interp::run_verified(module, function, &[x, y, z, last].map(Into::into), &mut memory);
    memory.close();
    (ended, memory.results, memory.written)
}

/// Cancels the compile once the passes that only optimise have run.
struct UntilPolls {
    last: &'static str,
    is_done: bool,
}

impl Observer for UntilPolls {
    fn is_cancelled(&mut self) -> bool {
        self.is_done
    }

    fn after_pass(&mut self, pass: &'static str, _: Func, _: Snapshot<'_>) {
        self.is_done = pass == self.last;
    }
}

pub fn optimise(module: &mut Module<'static>) {
    let last = Compiler::passes(Tier::Opt).take_while(|&pass| pass != "place-polls").last();
    let target = Target { sse: true, sse41: true, popcnt: true, ..Target::default() };
    let compiler = Compiler::new(&Global, target, Options::new(Tier::Opt));
    let mut observer = UntilPolls { last: last.unwrap(), is_done: false };
    assert_eq!(compiler.compile_observed(module, &mut observer).err(), Some(Error::Cancelled));
}

/// Compares expressions with what `transform` makes of them.
pub struct Comparer {
    /// The type of the parameters.
    pub ty: Type,
    pub transform: fn(&mut Module<'static>),
    /// How many expressions have been compared on how many inputs in all.
    pub evaluations: usize,
    /// The rules that rewrote an expression whose outcome was then compared.
    pub fired: Fired,
    /// The first expression that came out wrong.
    pub mistake: Option<String>,
}

impl Comparer {
    pub fn new(ty: Type, transform: fn(&mut Module<'static>)) -> Comparer {
        Comparer { ty, transform, evaluations: 0, fired: Fired::new(), mistake: None }
    }

    pub fn all(&mut self, inputs: &[Input], results: impl IntoIterator<Item = Expr>) {
        self.given(&Premise::None, inputs, results);
    }

    pub fn given(
        &mut self,
        premise: &Premise,
        inputs: &[Input],
        results: impl IntoIterator<Item = Expr>,
    ) {
        // An input for which one expression has no value is lost to its whole batch.
        let (partial, total): (Vec<_>, Vec<_>) = results.into_iter().partition(|it| it.is_partial);
        for batch in total.chunks(BATCH).chain(partial.chunks(BATCH / 6)) {
            self.batch(premise, inputs, batch);
        }
    }

    fn batch(&mut self, premise: &Premise, inputs: &[Input], results: &[Expr]) {
        if self.mistake.is_some() {
            return;
        }
        let (before, f) = function(self.ty, premise, results).unwrap();
        let mut after = before.try_clone().unwrap();
        (self.transform)(&mut after);
        let (fired, mut is_exercised) = (FIRED.take(), false);
        let (mut lost, mut mistake) = (0, verify::module(&after).err().map(|it| format!("{it}")));
        for &input in inputs {
            if mistake.is_some() {
                break;
            }
            let expected = run(&before, f, results.len(), input, 1);
            lost += usize::from(matches!(
                expected.0,
                Err(Stop::Undefined(_) | Stop::Fault { kind: 2, .. })
            ));
            if !matches!(expected.0, Err(Stop::Undefined(_))) {
                self.evaluations += results.len();
                is_exercised = is_exercised
                    || match expected.0 {
                        // Unless a premise returned early, the last guard can be made to fail.
                        Ok(()) => run(&before, f, results.len(), input, 0).0.is_err(),
                        // A fault is the outcome of its own expression, and hides those after it.
                        Err(Stop::Fault { kind: 2, .. }) => results.len() == 1,
                        Err(_) => false,
                    };
                let found = run(&after, f, results.len(), input, 1);
                mistake = (found != expected)
                    .then(|| format!("{input:x?} should give {expected:x?}, and gives {found:x?}"));
            }
        }
        if is_exercised {
            self.fired.extend(fired);
        }
        if results.len() > 1 && (mistake.is_some() || lost > inputs.len() / 3) {
            results.chunks(1).for_each(|one| self.batch(premise, inputs, one));
        }
        if let (Some(mistake), None) = (mistake, &self.mistake) {
            let (before, after) = (text::print(&before), text::print(&after));
            self.mistake = Some(format!("{before}\nbecomes\n{after}\n{mistake}"));
        }
    }
}
