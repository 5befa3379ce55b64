//! Calls to `always_inline` functions, up to and past their budgets.

use stillpoint_alloc::System;
use stillpoint_codegen::{Compiler, Error, Object, Options, Target, Tier, text, verify};

const TIERS: [Tier; 2] = [Tier::Opt, Tier::Fast];

fn compile(source: &str, tier: Tier) -> Result<Object<'static>, Error> {
    let compiler = Compiler::new(&System, Target::default(), Options::new(tier));
    compiler.compile(&mut text::parse(source, &System).unwrap())
}

/// The callee is long only until it is simplified, and the opt tier can see that no call runs.
#[test]
fn both_tiers_have_room_for_the_same_derived_arguments() {
    let dead: String = (0..2000).map(|i| format!("x{i} = add x, {i}\n")).collect();
    let callee =
        format!("func @put(p: ref, x: i64) always_inline {{\n{dead}store [p], x\nreturn\n}}");
    let source = |calls| {
        let calls = "call @put(field, 1)\n".repeat(calls);
        format!(
            "{callee}\nfunc @f(object: ref) {{\nfield = offset object, 8\nbranch 0, never, done\n\
             never:\n{calls}jump done\ndone:\nreturn\n}}"
        )
    };
    for tier in TIERS {
        assert_eq!(compile(&source(10), tier).err(), None, "{tier:?}");
        let error = compile(&source(50), tier).err();
        assert!(matches!(error, Some(Error::DerivedEscapes { .. })), "{tier:?}: {error:?}");
        let verdict = |calls| verify::module(&text::parse(&source(calls), &System).unwrap()).err();
        assert_eq!([10, 50].map(verdict), [None, error]);
    }
}

#[test]
fn copies_past_the_budget_for_debug_records_have_the_same_code_and_lines() {
    const CALLS: usize = 400;
    const VARIABLES: usize = 400;
    let source = |variables| {
        let records: String =
            (0..variables).map(|i| format!("debug_value {i}, p !{}\n", 10 + i)).collect();
        let calls = "call @callee(p) !1\n".repeat(CALLS);
        format!(
            "func @callee(p: i64) always_inline internal {{\n{records}store [p], 1 volatile !2\n\
             return\n}}\nfunc @f(p: i64) {{\n{calls}return\n}}"
        )
    };
    for tier in TIERS {
        let [plain, full] = [0, VARIABLES].map(|count| compile(&source(count), tier).unwrap());
        assert_eq!((plain.code(), plain.lines()), (full.code(), full.lines()), "{tier:?}");
        let kept = full.variables().len();
        assert!((VARIABLES..CALLS * VARIABLES / 2).contains(&kept), "{tier:?}: {kept}");
    }
}

#[test]
fn the_text_of_inlined_code_says_where_immutable_loads_stop_holding() {
    let source = include_str!("../../filetests/inline/immutable_outermost_first.sir");
    let mut module = text::parse(source, &System).unwrap();
    let inline_all = |module: &mut stillpoint_codegen::ir::Module<'_>| {
        let entry = module.find("entry").unwrap();
        for (call, _) in module.calls(entry).collect::<Vec<_>>() {
            module.inline_call(entry, call).unwrap();
        }
        text::print(module).function(entry).to_string()
    };
    inline_all(&mut module);
    let mut reread = text::parse(&text::print(&module).to_string(), &System).unwrap();
    let entry = inline_all(&mut reread);
    assert!(entry.contains("load") && !entry.contains("immutable"), "{entry}");
    assert_eq!(entry, inline_all(&mut module));
}
