//! Several files, `build` and `header`, and what each clang is given and told.

use std::fs;

use stillpoint_tests::bpf::{Clang, Engine, call, instantiate, limits, load, read_elf, run};

use crate::support::*;

fn two_files() -> Folder {
    let first = "#include <string.h>
                 extern int table[], (*const chosen)(void);
                 __attribute__((weak)) int setting(void) { return 1; }
                 static int own(void) { return 100; }
                 int (*volatile mine)(void) = own, *volatile last = &table[2];
                 int main(void) { return setting() + *last + chosen() + mine() + strlen(\"four\"); }";
    let second = "int table[] = { 1, 2, 30 };
                  static int own(void) { return 1000; }
                  int (*const chosen)(void) = own;
                  int setting(void) { return 2; }";
    Folder::new().with("a.c", first).with("b.c", second)
}

const SUM: u64 = 2 + 30 + 1000 + 100 + 4;

#[test]
fn files_are_linked_in_any_order_and_form() {
    let (folder, sum) = (two_files(), &format!("{SUM:#x}"));
    folder.run("run a.c b.c").gives(sum);
    folder.run("build b.c -o b.o").success();
    folder.run("boot b.o a.c --tier fast").gives(sum);
    folder.run("build a.c -o a.a").success();
    folder.run("run b.o a.a --tier interp").gives(sum);
    folder.run("compile a.a b.o --check -o both.o").exits(0, &["stack maps are exact"]);
}

#[test]
fn what_build_writes_needs_no_clang_and_suits_any_host() {
    let folder = two_files();
    folder.run("build a.c b.c -o p.a").success();
    Outcome::of(folder.command("run p.a").env("PATH", ""), "").gives(&format!("{SUM:#x}"));
    let image = read_elf(&folder.read("p.a"));
    assert_eq!(
        image.functions().map(|(name, _)| name).filter(|name| name.starts_with("str")).count(),
        0
    );
    assert_eq!(run(&image, Engine::Opt, &mut []), Ok(SUM));

    folder.run("build a.c b.c -o again.a").success();
    assert!(folder.read("p.a") == folder.read("again.a"), "two builds differ");
    let cut = folder.read("p.a")[..900].to_vec();
    folder
        .with("cut.a", cut)
        .run("run cut.a")
        .exits(1, &["cut.a", "the archive is invalid or cut off"]);
}

#[test]
fn a_static_function_called_entry_does_not_replace_main() {
    let helper = "static __attribute__((noinline, used)) long entry(void) { return 5; }";
    let folder = Folder::new()
        .with("both.c", format!("{helper}\nint main(void) {{ return entry() + 2; }}"))
        .with("alone.c", helper);
    folder.run("run both.c --cflag -O0").gives("0x7");
    folder.run("run alone.c").gives("0x5");
}

#[test]
fn a_lookup_with_no_map_says_so() {
    let folder = Folder::new().with("p.s", "call 1\nexit");
    folder.run("run p.s").exits(1, &["the program has no map"]);
}

#[test]
fn mistakes_in_linking_are_named() {
    let folder = two_files().with("p.s", "exit");
    folder.run("run a.c").exits(1, &["`chosen`: unknown extern"]);
    folder.run("run a.c b.c b.c").exits(1, &["a.c, b.c, b.c: ", "two files define this name"]);
    folder.run("run a.c p.s").exits(1, &["p.s: only .c, .o and .a files can be linked"]);
    folder.run("build a.c b.c -o b.c").exits(1, &["b.c is an input"]);
    folder.run("compile a.c b.c -o b.c").exits(1, &["b.c is an input"]);
}

#[test]
fn a_programs_own_definition_overrides_the_librarys() {
    let own = "unsigned long strlen(const char *s) { return 1; }";
    let main = "#include <string.h>\nint main(void) { return 16 * strlen(\"ab\") + strspn(\"aab\", \"a\"); }";
    Folder::new().with("own.c", own).with("main.c", main).run("run main.c own.c").gives("0x12");
}

#[test]
fn a_programs_own_malloc_serves_its_other_files_and_the_library() {
    let own = "#include <stdlib.h>
               int calls; static char arena[64];
               void *malloc(size_t size) { return arena + 16 * calls++; }";
    let main = "#include <stdlib.h>
                #include <string.h>
                extern volatile int calls; char *volatile kept;
                int main(void) { kept = malloc(2); kept = strdup(kept); free(kept); return calls; }";
    let folder = Folder::new().with("own.c", own).with("main.c", main);
    folder.run("run main.c own.c --tier interp").gives("0x2");

    let folder = folder
        .with("copy.c", "#include <string.h>\nchar *copy(char *text) { return strdup(text); }");
    folder.run("build copy.c -o copy.a").success();
    folder.run("run main.c own.c copy.a --tier interp").gives("0x2");
}

#[test]
fn copies_of_strings_end_although_a_programs_own_malloc_gives_no_zeros() {
    let own = "#include <string.h>
               static char arena[64];
               void *malloc(size_t size) { return memset(arena, 'x', 63); }";
    let main = "#include <string.h>
                char *volatile text = \"abc\", *volatile copy;
                int length(char *it) { copy = it; return strlen(copy); }
                int main(void) { return 16 * length(strdup(text)) + length(strndup(text, 2)); }";
    let folder = Folder::new().with("own.c", own).with("main.c", main);
    folder.run("run main.c own.c --tier interp").gives("0x32");
}

#[test]
fn the_kept_library_has_nothing_of_a_runs_environment() {
    let program = "#include <string.h>\nchar *volatile text = \"hello\"; int main(void) { return strspn(text, \"eh\"); }";
    let folder = Folder::new().with("p.c", program).with("stdbool.h", "#error not for the library");
    let mut command = folder.command("run p.c");
    command.env("CPATH", folder.path("")).env("XDG_CACHE_HOME", folder.path("cache"));
    Outcome::of(&mut command, "").gives("0x2");
}

#[test]
fn the_headers_serve_a_build_of_ones_own() {
    let program =
        "#include <stdio.h>\n#include <stillpoint.h>\nint main(void) { return puts(\"hi\"); }";
    let folder = Folder::new().with("p.c", program);
    folder.run("header some/include").success();
    let flags =
        ["-target", "bpf", "-O2", "-g", "-fno-builtin", "-nostdlibinc", "-isystem", "some/include"];
    folder.tool(Clang::default().program(), &[&flags[..], &["-c", "p.c"]].concat());
    assert_eq!(folder.run("run p.o").gives("0x3").stderr, "hi\n");
}

#[test]
fn a_host_with_the_standard_helpers_gets_what_a_program_prints() {
    let program = "#include <stdio.h>\nint main(void) { return printf(\"%2500d\\n\", 7); }";
    let folder = Folder::new().with("p.c", program);
    folder.run("build p.c -o p.a").success();
    let image = read_elf(&folder.read("p.a"));
    let mut instance = instantiate(&load(&image, Engine::Fast), &limits());
    assert_eq!(call(&mut instance, &mut []), Ok(2501));
    assert_eq!(instance.context().printed, format!("{:2500}\n", 7).as_bytes());
}

#[test]
fn the_library_is_compiled_once_for_each_clang() {
    let clang = format!("echo \"$@\" >>\"$LOG\"; exec {} \"$@\"", Clang::default().program());
    let program = "#include <ctype.h>\nint main(void) { return toupper('a'); }";
    let folder = Folder::new().with("p.c", program).with_program("cc", &clang);
    let compiles_of_library = |folder: &Folder, cache: &str| {
        let (log, mut command) =
            (folder.path("log"), folder.command("run p.c --cflag -fno-builtin"));
        fs::write(&log, "").unwrap();
        command.env("CLANG", "./cc").env("LOG", &log).env("XDG_CACHE_HOME", folder.path(cache));
        assert_eq!(Outcome::of(&mut command, "").gives("0x41").stderr, "");
        fs::read_to_string(log).unwrap().matches("ctype.c").count()
    };
    assert_eq!([(); 2].map(|()| compiles_of_library(&folder, "cache")), [1, 0]);

    let kept =
        fs::read_dir(folder.path("cache/stillpoint")).unwrap().next().unwrap().unwrap().path();
    let mut damaged = fs::read(&kept).unwrap();
    damaged[70] ^= 1;
    fs::write(kept, damaged).unwrap();
    assert_eq!([(); 2].map(|()| compiles_of_library(&folder, "cache")), [1, 0]);

    let folder = folder.with_program("cc", &format!("{clang} # upgraded"));
    assert_eq!(compiles_of_library(&folder, "cache"), 1);
    assert_eq!(compiles_of_library(&folder, "p.c/no/folder"), 1);
}

/// C that not every clang compiles: the first version that does, its result, and the program.
const BY_VERSION: [(u32, &str, &str); 9] = [
    (19, "0xfffffffd", "u32 entry(void *mem, int len) { return -3 * len / (len - 1); }"),
    (19, "0x7", "int entry(u8 *mem) { volatile u8 all[9000]; all[mem[0]] = 7; return all[0]; }"),
    (
        22,
        "0x2",
        "int entry(u8 *mem) { static void *const to[] = { &&a, &&b }; goto *to[mem[0] + 1]; a: return mem[1]; b: return 2; }",
    ),
    (
        22,
        "0x9",
        "int entry(int *mem) { __atomic_store_n(mem, 9, __ATOMIC_RELEASE); return __atomic_load_n(mem, __ATOMIC_ACQUIRE); }",
    ),
    (22, "0x1", "int entry(u8 *mem) { if (mem[0]) __builtin_trap(); return 1; }"),
    (
        23,
        "0x4",
        "struct { u64 all[400]; } a = {{ 4 }}, b; int entry(u8 *mem) { b = a; return b.all[mem[0]]; }",
    ),
    (23, "0x3", "int entry(u8 *mem) { return (mem[0] + 2) * 1.75; }"),
    (
        23,
        "0x6",
        "__attribute__((weak)) int f(int a, int b, int c, int d, int e, int g) { return g; } int entry(void) { return f(1, 2, 3, 4, 5, 6); }",
    ),
    (
        23,
        "0x2",
        "struct two { u64 a, b; }; __attribute__((weak)) struct two f(void) { return (struct two){ 1, 2 }; } int entry(void) { return f().b; }",
    ),
];

#[test]
fn each_clang_compiles_what_it_can_and_names_one_that_can_do_the_rest() {
    for version in Clang::VERSIONS {
        let Some(clang) = Clang::version(version) else { continue };
        for (since, result, program) in BY_VERSION {
            let folder = Folder::new().with("p.c", format!("#include <stillpoint.h>\n{program}"));
            let outcome = folder.run_with(&clang, "run p.c");
            if version >= since {
                outcome.gives(result);
            } else {
                outcome.exits(
                    1,
                    &[&format!("clang {version} cannot"), &format!("and clang {since} can")],
                );
            }
        }
    }
}

#[test]
fn what_no_clang_compiles_is_named() {
    for (program, what) in [
        (
            "int main(int n, char **v) { volatile char a[n]; return a[0]; }",
            "an array of variable length",
        ),
        ("int f(int n, ...) { return n; }", "a function that takes `...`"),
        ("_Atomic int n; int main(void) { return n; }", "a sequentially consistent atomic load"),
    ] {
        Folder::new()
            .with("p.c", program)
            .run("run p.c")
            .exits(1, &["no clang up to 23 compiles", what]);
    }
}

#[test]
fn jump_tables_of_two_files() {
    let program = "host-tests/workloads/plain/bytecode.c";
    let (_, result) = expected("workloads").into_iter().find(|(path, _)| path == program).unwrap();
    let folder = Folder::new();
    for (version, tier) in [(22, "opt"), (23, "fast")] {
        let Some(clang) = Clang::version(version) else { continue };
        let tables = "--cflag -fjump-tables";
        folder
            .run_with(&clang, &format!("build {program} {tables} --cflag -Dentry=other -o other.o"))
            .success();
        assert!(folder.read("other.o").windows(11).any(|bytes| bytes == b".jumptables"));
        folder
            .run_with(&clang, &format!("run other.o {program} {tables} --tier {tier}"))
            .gives(&result);
    }
}
