//! Shapes in the IR's text.

use super::{Shape, repeat, shape};

pub(super) const SHAPES: &[Shape] = &[
    shape("root_slots.sir", 10_000, root_slots),
    shape("live_references.sir", 10_000, live_references),
    shape("passing_references.sir", 10_000, passing_references),
    shape("references_across_blocks.sir", 10_000, references_across_blocks),
    shape("interleaved_dominators.sir", 4000, interleaved_dominators),
    shape("derived_references.sir", 3000, derived_references),
    shape("numbers_across_blocks.sir", 10_000, numbers_across_blocks),
    shape("wide_switch.sir", 10_000, wide_switch),
    shape("nested_loops.sir", 5000, nested_loops),
    shape("block_parameters.sir", 10_000, block_parameters),
    shape("call_arguments.sir", 4000, call_arguments),
    shape("deopt_state.sir", 10_000, deopt_state),
    shape("inherited_deopt_state.sir", 4000, inherited_deopt_state),
    shape("invokes.sir", 10_000, invokes),
    shape("guards.sir", 10_000, guards),
    shape("side_exits.sir", 4000, side_exits),
    shape("nested_side_exits.sir", 4000, nested_side_exits),
    shape("debug_values.sir", 10_000, debug_values),
    shape("inlined_debug_values.sir", 4000, inlined_debug_values),
    shape("many_declarations.sir", 10_000, many_declarations),
    shape("refused_slots.sir", 10_000, refused_slots),
];

const HEAD: &str =
    "import @new(i64, i64) -> ref host\nimport @pair(i64, i64) -> ref constructor 0\nstrategy m\n";

fn function(body: &str) -> String {
    format!("{HEAD}func @entry(p: i64, x: i64, y: i64) -> i64 gc m {{\n{body}return 0\n}}\n")
}

/// The operand for each number below `count`, with commas between them.
fn list(count: usize, operand: impl Fn(usize) -> String) -> String {
    (0..count).map(operand).collect::<Vec<_>>().join(", ")
}

fn allocations(n: usize) -> String {
    repeat(n, |i| format!("r{i} = call @new(0, 1)"))
}

fn loads(n: usize) -> String {
    repeat(n, |i| format!("v{i}: i64 = load [p+{}] volatile", 8 * i))
}

fn root_slots(n: usize) -> String {
    let slots = repeat(n, |i| format!("slot $s{i} size 8 align 8 roots 1"));
    function(&(slots + &repeat(n, |i| format!("r{i} = call @new(0, 1);store [$s{i}], r{i}"))))
}

/// Each map differs from the last in one root.
fn live_references(n: usize) -> String {
    function(&(allocations(n) + &repeat(n, |i| format!("store [r{i}], {i}"))))
}

/// At each call one of many references dies and another is born, so slots change hands.
fn passing_references(n: usize) -> String {
    let exchanges =
        repeat(n, |i| format!("s{i} = call @new(0, 1);store [r{}], s{i}", i * 7919 % n));
    function(&(allocations(n) + &exchanges + &repeat(n, |i| format!("store [s{i}], {i}"))))
}

fn references_across_blocks(n: usize) -> String {
    let branch = |i| format!("c{i} = eq x, {i};branch c{i}, a{i}, j{i};a{i}:");
    let arm = |i| format!("s{i} = call @new(0, 1);store [r{i}], s{i};jump j{i};j{i}:");
    function(&(allocations(n) + &repeat(n, |i| branch(i) + ";" + &arm(i))))
}

/// A reverse postorder may take turns between blocks that the references reach, and blocks that they do not.
fn interleaved_dominators(n: usize) -> String {
    let early = format!("switch x, [{}], start\nstart:\n", list(n, |i| format!("o{i}")));
    let late = format!("switch y, [{}], last\n", list(n, |i| format!("o{i}, k{i}")));
    let outside = |i| format!("o{i}:;s{i} = call @new(0, 1);return 1;");
    let inside = |i| format!("k{i}:;t{i} = call @new(0, 1);store [r{i}], t{i};return 2");
    function(
        &(early + &allocations(n) + &late + &repeat(n, |i| outside(i) + &inside(i)) + "last:\n"),
    )
}

/// Two variable offsets are too many to add again at the use, so each makes a pair with its base.
fn derived_references(n: usize) -> String {
    let derive = |i| format!("r{i} = call @new(0, 1);o{i} = offset r{i}, x;d{i} = offset o{i}, y");
    function(&(repeat(n, derive) + &repeat(n, |i| format!("store [d{i}], {i}"))))
}

fn numbers_across_blocks(n: usize) -> String {
    let arm = |i| {
        format!("c{i} = ult x, v{i};branch c{i}, a{i}, j{i};a{i}:;store [p], v{i};jump j{i};j{i}:")
    };
    function(&(loads(n) + &repeat(n, arm)))
}

fn wide_switch(n: usize) -> String {
    let switch = format!("switch x, [{}], join(x)\n", list(n, |i| format!("c{i}")));
    let cases = repeat(n, |i| format!("c{i}:;v{i}: i64 = load [p+{}];jump join(v{i})", 8 * i));
    function(&(switch + &cases + "join(v: i64):\nstore [p], v\n"))
}

/// Each counter is live in all the loops inside its own.
fn nested_loops(n: usize) -> String {
    let headers = repeat(n, |i| format!("jump h{i}(x);h{i}(i{i}: i64):"));
    let latch =
        |i| format!("store [p], i{i};n{i} = sub i{i}, 1;branch n{i}, h{i}(n{i}), e{i};e{i}:");
    function(&(headers + &repeat(n, |i| latch(n - 1 - i))))
}

/// A loop to thread into, unswitch and peel, whose result lives on, and whose exit all others share.
fn checked_loop(i: usize) -> String {
    format!(
        "a{i}: i64 = load [p] volatile;branch a{i}, k{i}(1), k{i}(y);k{i}(t{i}: i64):;\
         branch t{i}, w{i}(x), out;w{i}(c{i}: i64):;store [p], c{i};branch y, u{i}, out;u{i}:;\
         branch x, s{i}, l{i};s{i}:;store [p], x;jump l{i};l{i}:;m{i} = sub c{i}, 1;\
         branch m{i}, w{i}(m{i}), d{i};d{i}:;store [p+8], c{i};store [p+16], t{i};\
         o{i} = call @pair(t{i}, x);store [o{i}], c{i};f{i}: i64 = load [o{i}+8];store [p], f{i}"
    )
}

const SHARED_EXIT: &str = "jump end\nout cold:\ncall @new(0, 1) deopt 1 (x)\nreturn 1\nend:\n";

fn side_exits(n: usize) -> String {
    function(&(repeat(n, checked_loop) + SHARED_EXIT))
}

/// The dominance frontiers of nested loops are quadratic.
fn nested_side_exits(n: usize) -> String {
    let headers = repeat(n, |i| format!("jump h{i};h{i}:;store [p], {i}"));
    let latch = |i| format!("v{i}: i64 = load [p] volatile;branch v{i}, h{i}, e{i};e{i}:");
    let latches = repeat(n, |i| latch(n - 1 - i));
    function(&(headers + &repeat(1, checked_loop) + &latches + SHARED_EXIT))
}

/// The back edge rotates them all.
fn block_parameters(n: usize) -> String {
    let (first, params) = (list(n, |i| format!("v{i}")), list(n, |i| format!("q{i}: i64")));
    let next = list(n, |i| format!("q{}", (i + 1) % n));
    let body =
        format!("jump again({first})\nagain({params}):\nbranch q0, again({next}), done\ndone:\n");
    function(&(loads(n) + &body))
}

fn call_arguments(n: usize) -> String {
    let call = |turn| format!("call @wide({})", list(n, |i| format!("v{}", (i + turn) % n)));
    format!("import @wide({}) host\n", list(n, |_| "i64".into()))
        + &function(&(loads(n) + &repeat(8, call)))
}

fn deopt_state(n: usize) -> String {
    let state = list(n, |i| format!("v{i}, r{i}"));
    let calls = repeat(8, |id| format!("d{id} = call @new(0, 1) deopt {id} ({state})"));
    function(&(loads(n) + &allocations(n) + &calls))
}

/// Inlining would give the state of one call to each of many.
fn inherited_deopt_state(n: usize) -> String {
    let call = format!("call @callee() deopt 1 ({})\n", list(n, |i| format!("v{i}")));
    function(&(loads(n) + &call))
        + &format!("func @callee() gc m always_inline {{\n{}return\n}}\n", allocations(n))
}

fn invokes(n: usize) -> String {
    let invoke = |i| {
        format!(
            "invoke @new(0, 1) to n{i} unwind u{i};u{i}(e{i}: i64):;return e{i};n{i}(r{i}: ref):;store [r{i}], x"
        )
    };
    function(&repeat(n, invoke))
}

fn guards(n: usize) -> String {
    let guard = |i| {
        format!("s{i} = add x, {i};c{i} = ult s{i}, y;guard c{i}, fault 1 site {i} (s{i}, v{i})")
    };
    function(&(loads(n) + &repeat(n, guard)))
}

fn debug_values(n: usize) -> String {
    let name = |i| format!("v{i}: i64 = load [p+{}] volatile;debug_value {i}, v{i}", 8 * i);
    function(&(repeat(n, name) + &repeat(n, |i| format!("store [p], v{i} volatile"))))
}

/// The callee is tiny but for its records, each of which has its own place.
fn inlined_debug_values(n: usize) -> String {
    let records = repeat(n, |i| format!("debug_value {i}, x !{}", i + 1));
    function(&repeat(n, |_| "call @callee(x)".into()))
        + &format!("func @callee(x: i64) gc m always_inline {{\n{records}return\n}}\n")
}

/// Each function has its own signature, import and strategy.
fn many_declarations(n: usize) -> String {
    HEAD.to_string()
        + &repeat(n, |i| {
            let signature = list(14, |bit| ["i32", "i64"][i >> bit & 1].into());
            format!("strategy m{i};import @g{i}({signature}) host;")
                + &format!(
                    "func @f{i}() internal gc m{i} {{;call @g{i}({});return;}};",
                    list(14, |_| "0".into())
                )
                + &format!("func @e{i}() gc m{i} {{;call @f{i}();return;}}")
        })
}

/// The callee is short enough to inline, but at each call its slots turn out to be too many.
fn refused_slots(n: usize) -> String {
    let slots = repeat(n, |i| format!("slot $s{i} size 1"));
    function(&repeat(n, |_| "call @g()".into()))
        + &format!("func @g() internal gc m {{\n{slots}return\n}}\n")
}
