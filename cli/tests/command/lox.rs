//! Scripts in Lox, in a process and in the kernel.

use crate::support::{Folder, assert_has, figures};

/// It allocates, gets hot, and then loses a bet.
const SCRIPT: &str = "
    class Node { init(value, next) { this.value = value; this.next = next; } }
    fun twice(x) { return x + x; }
    var list;
    var total = 0;
    for (var i = 1; i <= 5000; i = i + 1) {
      list = Node(i / 2, i < 4990 and list);
      total = total + twice(list.value);
    }
    print total;
    print twice(\"ab\");";
const PRINTED: &str = "12502500\nabab\n";

#[test]
fn a_script_is_compiled_as_it_runs() {
    let folder = Folder::new().with("p.lox", SCRIPT);
    for (tier, is_compiled) in [("opt", true), ("fast", true), ("interp", false)] {
        let outcome = folder.run(&format!("run p.lox --tier {tier} --gc-stress 1000 --stats"));
        let stats = outcome.gives("0x0").exits(0, &[PRINTED]).stats();
        assert!(
            (stats["code_bytes"] > 0) == is_compiled && stats["moved_objects"] > 0,
            "{stats:?}"
        );
        for key in ["max_pause_ns", "heap_used_bytes", "heap_held_bytes"] {
            assert!(stats[key] > 0, "{stats:?}");
        }
    }
    folder.run("compile p.lox").exits(1, &["only compiled while it runs"]);
}

#[test]
fn its_errors_have_their_places() {
    let folder = Folder::new().with("a.lox", "print 1;\nprint;").with("b.lox", "\n-nil;");
    folder.run("run a.lox").exits(1, &["a.lox", "[line 2] Error at ';': Expect expression."]);
    folder.run("run b.lox").exits(3, &["b.lox", "Operand must be a number.", "[line 2] in script"]);
}

#[test]
fn the_kernel_runs_scripts_and_survives_those_that_never_end() {
    let folder = Folder::new()
        .with("p.lox", SCRIPT)
        .with("spin.lox", "while (true) {}")
        .with("deep.lox", "fun f() { f(); } f();");
    let outcome = folder.shell(
        "load p.lox
         load spin.lox
         load deep.lox
         run spin --timeout 200
         run deep
         run p --timeout 600000
         stats p",
    );
    let shown = format!("{}{}", outcome.stdout, outcome.stderr);
    assert_has(&outcome.stdout, &["Cancelled.", "Stack overflow.", "0x0\n"]);
    assert_has(&shown, &[PRINTED]);
    // A kernel that is built without SSE interprets, since its code can have no floats.
    let has_sse = option_env!("STILLPOINT_KERNEL_TARGET") != Some("x86_64-unknown-none");
    assert!(!has_sse || figures(&shown, "code_bytes")[0] > 0, "{shown}");
}
