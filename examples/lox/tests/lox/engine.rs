//! What the JIT promises, and the engine's limits.

use std::thread;
use std::time::Duration;

use stillpoint_codegen::Tier;
use stillpoint_codegen::ir::limits;
use stillpoint_lox::{Options, Program, Stats};

use crate::{compiled, interpreted, run, run_vm, stressed, with_vm};

/// Checks what `source` prints, and the error that follows, in each engine. Gives the JIT's counts.
fn check(source: &str, expected: &str) -> Stats {
    let jit = compiled(Tier::Opt, 20);
    let engines = [interpreted(), compiled(Tier::Fast, 20), stressed(jit, 997), jit];
    let [.., stats] = engines.map(|options| {
        let (shown, stats) = run(source, options);
        let error = shown.syntax_errors.or(shown.runtime_error).unwrap_or_default();
        assert_eq!(shown.output + &error, expected, "{options:?}");
        stats
    });
    stats
}

#[test]
fn a_loop_is_entered_in_mid_run_and_left_when_a_type_changes() {
    let source = r#"
        fun twice(x) { return x + x; }
        var x = 1;
        for (var i = 0; i < 100; i = i + 1) {
          var y = twice(x);
          if (i == 60) x = "a";
          if (i == 60 or i == 99) print y;
        }"#;
    let stats = check(source, "2\naa\n");
    assert!(stats.compiles > 0 && stats.exits > 0);
}

#[test]
fn suspended_frames_see_a_global_change() {
    let source = "
        var step = 1;
        fun down(n, change) {
          if (n == 0) {
            if (change) step = 1000;
            return 0;
          }
          return down(n - 1, change) + step;
        }
        for (var i = 0; i < 3; i = i + 1) down(30, false);
        print down(30, true);";
    assert!(check(source, "30000\n").invalidated_frames > 5);
}

#[test]
fn an_object_that_does_not_escape_is_only_made_at_a_side_exit() {
    let source = "
        class Pair { init(a, b) { this.a = a; this.b = b; } }
        var total = 0;
        for (var i = 0; i < 5000; i = i + 1) {
          var pair = Pair(i, 2);
          total = total + pair.a * pair.b;
          if (i == 4999) print pair.a + pair.b;
        }
        print total;";
    assert!(check(source, "5001\n24995000\n").heap.allocated_bytes < 5000);
}

#[test]
fn a_trace_names_compiled_and_inlined_calls() {
    let source = "fun inner(x) { return -x; }
        fun outer(x, n) {
          if (n == 0) return inner(x);
          return outer(x, n - 1);
        }
        for (var i = 0; i < 200; i = i + 1)
          outer(i < 199 and i, 4);";
    let calls = "[line 4] in outer()\n".repeat(4);
    let trace = format!("[line 1] in inner()\n[line 3] in outer()\n{calls}[line 7] in script");
    check(source, &format!("Operand must be a number.\n{trace}"));
}

#[test]
fn code_that_keeps_losing_bets_settles_down() {
    let classes: String =
        (0..12).map(|n| format!("class C{n} < B {{ f() {{ return {n}; }} }}")).collect();
    let list = (0..12).fold("nil".into(), |rest: String, n| format!("C{n}({rest})"));
    let source = format!(
        "class B {{ init(next) {{ this.next = next; }} }} {classes}
        var list = {list};
        var total = 0;
        for (var i = 0; i < 2000; i = i + 1)
          for (var it = list; it; it = it.next) total = total + it.f();
        print total;"
    );
    assert!(check(&source, "132000\n").exits < 10);
}

#[test]
fn a_function_is_not_compiled_again_for_each_branch_that_it_comes_to() {
    let branches: String =
        (0..20).map(|n| format!("if (x < {}) return id(x) + {n};", 300 * (n + 1))).collect();
    let source = format!(
        "fun id(x) {{ return x; }} fun f(x) {{ {branches} }}
        var total = 0;
        for (var i = 0; i < 6000; i = i + 1) total = total + f(i);
        print total;"
    );
    assert!(check(&source, "18054000\n").compiles < 10);
}

#[test]
fn strings_with_one_hash_are_still_told_apart() {
    // Any polynomial hash modulo a power of two confuses the halves of a long Thue-Morse word.
    let source = r#"
        var a = "a"; var b = "b"; var c = "a"; var d = "b";
        for (var i = 0; i < 9; i = i + 1) {
          var t = a; a = a + b; b = b + t;
          t = c; c = c + d; d = d + t;
        }
        var count = 0;
        for (var i = 0; i < 50; i = i + 1) if (a != b and a == c and a + "" == c) count = count + 1;
        print count;"#;
    check(source, "50\n");
}

#[test]
fn a_string_that_is_compared_again_and_again_keeps_no_others_alive() {
    let source = r#"
        var a = "a"; var key = a + "b"; var count = 0;
        for (var i = 0; i < 50000; i = i + 1) if (key == a + "b" and a + "b" == key) count = count + 1;
        print count;"#;
    let (shown, _) = run(source, Options { heap_bytes: 1 << 20, ..compiled(Tier::Opt, 20) });
    assert_eq!((&*shown.output, shown.runtime_error), ("50000\n", None));
}

#[test]
fn an_instance_takes_any_number_of_fields() {
    let stores: String = (0..50).map(|n| format!("o.f{n} = {n};")).collect();
    let source = format!(
        "class O {{ last() {{ return this.f49; }} }}
        var total = 0;
        for (var i = 0; i < 60; i = i + 1) {{ var o = O(); {stores} total = total + o.f1 + o.last(); }}
        print total;"
    );
    check(&source, "3000\n");
}

#[test]
fn a_frame_that_is_too_large_for_a_deopt_state_is_interpreted() {
    let depth = limits::DEOPT_VALUES / 255 + 1;
    let wide = format!("f({}", "1,".repeat(254)).repeat(depth) + "f()" + &")".repeat(depth);
    let source = format!(
        "fun f() {{}} fun g(x) {{ if (x) return {wide}; return 1; }}
        var total = 0;
        for (var i = 0; i < 30; i = i + 1) total = total + g(false);
        print total;"
    );
    let (shown, stats) = run(&source, compiled(Tier::Opt, 20));
    assert_eq!((&*shown.output, shown.runtime_error, stats.refusals), ("30\n", None, 1));
}

#[test]
fn limits_give_errors() {
    let error =
        |source, options| run(source, Options { heap_bytes: 1 << 20, ..options }).0.runtime_error;
    for options in [interpreted(), compiled(Tier::Opt, 5)] {
        let list = "class N { init(n) { this.n = n; } } var n; while (true) n = N(n);";
        assert_eq!(error(list, options).unwrap(), "Out of memory.\n[line 1] in script");
        let classes = "class A {} while (true) { class B < A {} A = B; }";
        assert_eq!(error(classes, options).unwrap(), "Out of memory.\n[line 1] in script");
        let doubling = r#"var s = "a"; while (true) s = s + s;"#;
        assert_eq!(error(doubling, options).unwrap(), "String too long.\n[line 1] in script");
        let overflow = error("fun f() { f(); } f();", options).unwrap();
        assert!(
            overflow.starts_with("Stack overflow.\n[line 1] in f()") && overflow.ends_with("...")
        );
    }
}

#[test]
fn deep_nesting_is_one_error() {
    for (start, unit) in
        [("print ", "("), ("", "{"), ("print ", "-"), ("", "fun f() {"), ("", "if (a) ")]
    {
        let parse = move || Program::parse(&(start.to_owned() + &unit.repeat(50_000)));
        let parser = thread::Builder::new().stack_size(Program::PARSER_STACK).spawn(parse).unwrap();
        let errors = parser.join().unwrap().unwrap_err().to_string();
        assert!(errors.ends_with("Too much nesting.") && !errors.contains('\n'), "{errors}");
    }
}

#[test]
fn a_file_may_have_a_byte_order_mark_and_carriage_returns() {
    check(
        "\u{feff}print \"a\r\nb\";\r\nprint c;\r\n",
        "a\nb\nUndefined variable 'c'.\n[line 3] in script",
    );
}

#[test]
fn another_thread_can_cancel_a_run() {
    for options in [interpreted(), compiled(Tier::Opt, 0)] {
        let (shown, _) = with_vm("while (true) {}", options, |vm| {
            let running = vm.thread();
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(Duration::from_millis(20));
                    running.cancel();
                });
                run_vm(vm)
            })
        });
        assert!(shown.runtime_error.unwrap().starts_with("Cancelled."));
    }
}
