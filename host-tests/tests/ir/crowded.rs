//! Frames with more roots than a map lists, whose maps name a moment instead.

use std::fmt::Write;

use fastrand::Rng;
use stillpoint_alloc::System;
use stillpoint_codegen::text;
use stillpoint_tests::ir::{Case, Setup, isolate};

use crate::{TIERS, setting};

/// Writes a function that keeps many references alive through calls, branches and loops.
struct Writer {
    rng: Rng,
    text: String,
    names: u32,
    root_slots: u32,
    /// The bases and derived references that may be used here.
    usable: Vec<String>,
}

impl Writer {
    fn name(&mut self) -> String {
        self.names += 1;
        format!("n{}", self.names)
    }

    fn allocate(&mut self) -> String {
        let new = self.name();
        writeln!(self.text, "{new} = call @new(0, 1)\nstore [{new}], {}", self.names).unwrap();
        new
    }

    /// Mixes the number in the object into the result.
    fn read(&mut self, object: &str) {
        let n = self.name();
        writeln!(self.text, "{n}.a: i64 = load [{object}]\n{n}.b: i64 = load [$sum]").unwrap();
        writeln!(self.text, "{n}.c = mul {n}.b, 3\n{n}.d = add {n}.a, {n}.c\nstore [$sum], {n}.d")
            .unwrap();
    }

    /// A derived reference with the address of `from`, which is too costly to make again at its use.
    fn derive(&mut self, from: &str) {
        let n = self.name();
        writeln!(self.text, "{n}.a = offset {from}, one\n{n} = offset {n}.a, minus_one").unwrap();
        self.usable.push(n);
    }

    /// A cold exit that reads new objects. It is placed last, so their intervals cover blocks that their
    /// definitions do not dominate.
    fn exit_late(&mut self) {
        let (n, objects) = (self.name(), [(); 6].map(|()| self.allocate()));
        writeln!(self.text, "branch one, {n}.on, {n}.exit\n{n}.exit cold:\ncall @gc()").unwrap();
        objects.iter().for_each(|object| self.read(object));
        writeln!(self.text, "return 0\n{n}.on:").unwrap();
    }

    /// Statements whose values are not used after them.
    fn scope(&mut self, depth: u32) {
        let outer = self.usable.len();
        (0..self.rng.u32(2..12)).for_each(|_| self.statement(depth));
        self.usable.split_off(outer).iter().for_each(|object| self.read(object));
    }

    fn statement(&mut self, depth: u32) {
        let (n, old) = (self.name(), self.usable[self.rng.usize(..self.usable.len())].clone());
        let cold = if self.rng.bool() { " cold" } else { "" };
        match self.rng.u32(..if depth < 2 { 10 } else { 7 }) {
            0 | 1 => {
                let new = self.allocate();
                self.usable.push(new);
            }
            2 | 3 => self.read(&old),
            4 => self.derive(&old),
            5 => {
                let [a, b] = [(); 2].map(|()| self.allocate());
                writeln!(self.text, "{n}.a = pack {a}, {b}\ncall @gc()\n{n} = lane1 {n}.a")
                    .unwrap();
                self.usable.push(n);
            }
            6 if self.root_slots != 0 => {
                let (new, slot) = (self.allocate(), self.rng.u32(..self.root_slots));
                writeln!(
                    self.text,
                    "store [$s{slot}], {new}\ncall @gc()\n{n}: ref = load [$s{slot}]"
                )
                .unwrap();
                self.usable.push(n);
            }
            6 => self.text.push_str("call @gc()\n"),
            7 => {
                let bit = 1 << self.rng.u32(..16);
                writeln!(
                    self.text,
                    "{n}.c = and bits, {bit}\nbranch {n}.c, {n}.then, {n}.join({old})"
                )
                .unwrap();
                writeln!(self.text, "{n}.then{cold}:").unwrap();
                self.exit_late();
                self.scope(depth + 1);
                let new = self.allocate();
                writeln!(self.text, "jump {n}.join({new})\n{n}.join({n}: ref):").unwrap();
                self.usable.push(n);
            }
            8 => {
                writeln!(self.text, "jump {n}.loop(2, {old})\n{n}.loop({n}.i: i64, {n}: ref):")
                    .unwrap();
                self.usable.push(n.clone());
                self.scope(depth + 1);
                let new = self.allocate();
                writeln!(
                    self.text,
                    "{n}.j = sub {n}.i, 1\nbranch {n}.j, {n}.loop({n}.j, {new}), {n}.out\n{n}.out:"
                )
                .unwrap();
            }
            _ => {
                writeln!(
                    self.text,
                    "{n}.c = eq bits, {}\nbranch {n}.c, {n}.exit, {n}.on",
                    self.names
                )
                .unwrap();
                writeln!(self.text, "{n}.exit{cold}:\ncall @gc()\nreturn 0\n{n}.on:").unwrap();
            }
        }
    }
}

fn program(seed: u64) -> String {
    let (rng, root_slots) = (Rng::with_seed(seed), [0, 3, 70][seed as usize % 3]);
    let mut w = Writer { rng, text: String::new(), names: 0, root_slots, usable: Vec::new() };
    w.text.push_str("strategy m\nimport @new(i64, i64) -> ref host\nimport @gc() host\n");
    w.text.push_str(
        "func @f(bits: i64, one: i64, minus_one: i64) -> i64 gc m {\nslot $sum size 8 align 8\n",
    );
    (0..root_slots).for_each(|i| writeln!(w.text, "slot $s{i} size 8 align 8 roots 1").unwrap());
    w.text.push_str("store [$sum], 0\n");
    w.usable = (0..80).map(|_| w.allocate()).collect();
    // So many that none is kept as a pair.
    for i in 0..if seed % 5 == 4 { 300 } else { 0 } {
        w.derive(&w.usable[i % 80].clone());
    }
    (0..20).for_each(|_| w.statement(0));
    while !w.usable.is_empty() {
        w.statement(2);
        for _ in 0..w.usable.len().min(4) {
            let last_use = w.usable.swap_remove(w.rng.usize(..w.usable.len()));
            w.read(&last_use);
        }
    }
    w.text + "sum: i64 = load [$sum]\nreturn sum\n}\n"
}

#[test]
fn every_reference_of_a_crowded_frame_moves_and_its_maps_are_exact() {
    for seed in 0..setting("STILLPOINT_PROGRAMS", 1000) / 100 {
        let module = text::parse(&program(seed), &System).unwrap();
        let entry = module.find("f").unwrap();
        let arguments = [Rng::with_seed(seed).u64(1 << 20..), 1, u64::MAX].map(Into::into).into();
        let case = Case { module, entry, arguments, setup: Setup::default() };
        let expected = case.expected().unwrap();
        for tier in TIERS {
            let verdict = isolate(60, || {
                // SAFETY: this is what `isolate` runs.
                let object = unsafe { case.agrees(tier, &expected) }?;
                assert!(object.stack_maps().starts_with(b"SPSM\x02"), "the frame is crowded");
                Ok(())
            });
            assert_eq!(verdict, Ok(()), "seed {seed}, {tier:?}");
        }
    }
}
