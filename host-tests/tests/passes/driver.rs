use std::fmt::Write;

use stillpoint_alloc::System;
use stillpoint_codegen::ir::Func;
use stillpoint_codegen::{Compiler, Error, Observer, Options, Snapshot, Target, Tier, text};

/// Notes the passes, and cancels once `limit` have run.
struct Log {
    passes: Vec<&'static str>,
    limit: usize,
}

impl Observer for Log {
    fn is_cancelled(&mut self) -> bool {
        self.passes.len() >= self.limit
    }

    fn after_pass(&mut self, pass: &'static str, _: Func, _: Snapshot<'_>) {
        self.passes.push(pass);
    }
}

fn compile(source: &str, tier: Tier, observer: &mut dyn Observer) -> Result<usize, Error> {
    let compiler = Compiler::new(&System, Target::default(), Options::new(tier));
    let object = compiler.compile_observed(&mut text::parse(source, &System).unwrap(), observer)?;
    Ok(object.functions().len())
}

#[test]
fn the_listed_passes_run_in_order_and_any_of_them_can_be_cancelled() {
    for tier in [Tier::Opt, Tier::Fast] {
        let listed: Vec<_> = Compiler::passes(tier).collect();
        for limit in 0..=listed.len() {
            let mut log = Log { passes: Vec::new(), limit };
            let outcome = compile("func @f() {\n return\n }", tier, &mut log);
            assert_eq!(outcome, if limit < listed.len() { Err(Error::Cancelled) } else { Ok(1) });
            assert_eq!(log.passes, listed[..limit]);
        }
    }
}

#[test]
fn an_internal_function_is_compiled_only_if_something_still_refers_to_it() {
    let source = "
        func @unused() internal {\n return\n }
        func @small() internal {\n return\n }
        func @named() internal {\n return\n }
        func @f() -> i64 {\n call @small()\n return @named\n }";
    assert_eq!(compile(source, Tier::Opt, &mut ()), Ok(2));
    assert_eq!(compile(source, Tier::Fast, &mut ()), Ok(3));
}

#[test]
fn floats_are_refused_without_sse() {
    let error = compile("func @f(x: f64) {\n return\n }", Tier::Opt, &mut ()).unwrap_err();
    assert_eq!(error.to_string(), "function f0 needs SSE, which the target does not enable");
}

/// Inlining all of these would give 2^40 stores.
#[test]
fn inlining_stops_before_it_explodes() {
    let mut source = String::from(
        "func @f0(p: i64) always_inline internal {\n store [p], 1 volatile\n return\n }\n",
    );
    for i in 1..=40 {
        let (flags, call) =
            (if i < 40 { "always_inline internal" } else { "" }, format!("call @f{}(p)", i - 1));
        writeln!(source, "func @f{i}(p: i64) {flags} {{\n {call}\n {call}\n return\n }}").unwrap();
    }
    assert!(compile(&source, Tier::Fast, &mut ()).unwrap() > 1);
}

/// Only a debug build checks what the front end has promised.
#[test]
#[cfg(debug_assertions)]
#[should_panic = "a derived reference lives across a safepoint"]
fn a_lean_compile_on_the_fast_tier_takes_no_derived_reference_across_a_safepoint() {
    let source = "func @f(object: ref, at: i64) -> i64 {
        field = offset object, at
        poll
        word: i64 = load [field]
        return word
    }";
    let compiler = Compiler::new(&System, Target::default(), Options::new(Tier::Fast));
    let _ = compiler.compile_lean(&mut text::parse(source, &System).unwrap());
}
