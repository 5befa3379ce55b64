//! What a host sets before the load, the globals that it reads afterwards, and the list of what is missing.

use std::fs;
use std::process::Command;

use stillpoint_bpf::{ErrorKind, Image, Instance, Program};
use stillpoint_tests::bpf::*;

use crate::check_image;

fn global<const N: usize>(instance: &mut Instance<'static, TestHost>, name: &str) -> [u8; N] {
    let mut bytes = [0; N];
    instance.read_global(name, &mut bytes).unwrap();
    bytes
}

#[test]
fn globals_and_settings_start_with_what_the_host_gives() {
    let mut image = compile_c(
        "const volatile u16 before = 1, setting = 2, after = 3;
         static volatile u8 hidden;
         u32 initialised = 7, zeros[1000], last;
         char *pointer = \"text\", *kept = \"*\";
         u64 entry(void) {
             return pointer || before != 1 || after != 3 || *kept != '*' || zeros[999]
                 ? 0 : setting + hidden + initialised + last;
         }",
    );
    image.set_global("setting", &[0, 1]).unwrap();
    image.set_global("hidden", &[2]).unwrap();
    image.set_global("initialised", &[9; 4]).unwrap();
    image.set_global("initialised", &[0, 0, 3, 0]).unwrap();
    image.set_global("last", &[0, 0, 0, 4]).unwrap();
    image.set_global("pointer", &[0; 8]).unwrap();
    check_image(&image, Ok(0x0403_0102));

    let mut refusal = |name, bytes: &[u8]| image.set_global(name, bytes).unwrap_err().to_string();
    assert_eq!(refusal("setting", &[1]), "`setting`: this global has 2 bytes");
    assert!(refusal("entry", &[1]).starts_with("`entry`: no such global"));
}

#[test]
fn a_constant_that_may_be_built_into_the_code_cannot_be_set() {
    let mut image = compile_c(
        "typedef const u8 fixed;
         const u8 plain = 1, row[1] = { 1 };
         fixed named = 1;
         volatile fixed setting = 1, settings[1] = { 1 };
         u64 entry(void) { return plain + row[0] + named + setting + settings[0]; }",
    );
    for name in ["plain", "row", "named"] {
        let refusal = image.set_global(name, &[10]).unwrap_err().to_string();
        assert!(refusal.ends_with("declare it `const volatile`"), "{refusal}");
    }
    image.set_global("setting", &[10]).unwrap();
    image.set_global("settings", &[10]).unwrap();
    check_image(&image, Ok(23));
}

#[test]
fn a_setting_may_be_local_to_a_function() {
    let mut image = compile_c(
        "u64 entry(u8 *memory, u64 len) {
             static const volatile u8 limit = 3;
             static const u8 table[] = { 0, 9, 4 };
             return limit + table[len % 3] * !memory;
         }",
    );
    image.set_global("entry.limit", &[5]).unwrap();
    check_image(&image, Ok(5));
    let program = load(&image, Engine::Interp);
    assert_eq!(program.globals().collect::<Vec<_>>(), [("entry.limit", 1)]);
}

#[test]
fn a_kconfig_extern_has_its_default_in_any_type_that_holds_it() {
    let image = |kind: &str, name: &str| {
        compile_c(&format!(
            r#"extern {kind} {name} __attribute__((section(".kconfig"), weak));
               u64 entry(void) {{ return {name}; }}"#
        ))
    };
    check_image(&image("s16", "CONFIG_HZ"), Ok(250));
    check_image(&image("u64", "CONFIG_HZ"), Ok(250));
    for (kind, name) in [("s8", "CONFIG_HZ"), ("u16", "LINUX_KERNEL_VERSION")] {
        let refusal = Program::new(&image(kind, name), &helpers()).unwrap_err().to_string();
        assert!(refusal.contains("cannot hold its value"), "{refusal}");
    }
}

#[test]
fn kconfig_externs_are_set_weak_or_refused() {
    let mut image = compile_c(
        r#"#define __kconfig __attribute__((section(".kconfig")))
           extern u32 LINUX_KERNEL_VERSION __kconfig;
           extern _Bool CONFIG_OPTIONAL __kconfig __attribute__((weak));
           extern char CONFIG_NAME[4] __kconfig;
           u64 entry(void) { return LINUX_KERNEL_VERSION + CONFIG_OPTIONAL + CONFIG_NAME[2]; }"#,
    );
    let refusal = Program::new(&image, &helpers()).unwrap_err().to_string();
    assert!(
        refusal.starts_with("`CONFIG_NAME`: this `__kconfig` extern has no value"),
        "{refusal}"
    );
    image.set_global("CONFIG_NAME", &[0, 0, 0x20, 0]).unwrap();
    check_image(&image, Ok(0x6_0c20));
    image.set_global("CONFIG_OPTIONAL", &[1]).unwrap();
    image.set_global("LINUX_KERNEL_VERSION", &[0, 15, 5, 0]).unwrap();
    check_image(&image, Ok(0x5_0f21));
}

#[test]
fn the_host_reads_globals_by_name() {
    let source = "
        u8 odd[11] = { 1 };
        const volatile u32 setting = 5;
        u64 calls;
        u32 unused SEC(\".data.unused\");
        void entry(void) { static volatile u16 last; last = odd[10] += setting; calls++; }";
    for (engine, is_shared) in
        Engine::selected().into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let mut image = compile_c(source);
        if is_shared {
            image.share_globals();
        }
        let program = load(&image, engine);
        let expected = [("calls", 8), ("entry.last", 2), ("odd", 11), ("setting", 4)];
        assert_eq!(program.globals().collect::<Vec<_>>(), expected);
        let mut instance = instantiate(&program, &limits());
        (0..3).for_each(|_| drop(instance.run(&mut [])));
        assert_eq!(global(&mut instance, "calls"), 3u64.to_le_bytes());
        assert_eq!(global(&mut instance, "entry.last"), [15, 0]);
        assert_eq!(global(&mut instance, "odd"), [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 15]);
        assert_eq!(global(&mut instance, "setting"), [5, 0, 0, 0]);
        let mut refusal =
            |name| instance.read_global(name, &mut [0; 4]).unwrap_err().kind().clone();
        assert_eq!(refusal("calls"), ErrorKind::GlobalSize(8));
        assert_eq!(refusal("unused"), ErrorKind::UnknownGlobal);
    }
}

#[test]
fn a_pointer_in_a_global_does_not_show_where_its_object_is() {
    let image =
        compile_c("u64 *kept; void entry(void) { if (!kept) kept = gc_new(u64); ++*kept; }");
    for engine in Engine::selected() {
        let [first, second] =
            [(); 2].map(|()| instantiate(&load(&image, engine), &limits())).map(|mut it| {
                it.run(&mut []).unwrap();
                (global::<8>(&mut it, "kept"), it)
            });
        assert!(first.0 == second.0 && first.0 != [0; 8], "{engine:?}");
    }
}

#[test]
fn the_host_gives_maps_their_sizes() {
    let mut image = compile_c(
        r#"#define MAP(name, ...) \
               struct { __uint(type, 2); __type(key, u32); __type(value, u64); __VA_ARGS__ } name SEC(".maps")
           MAP(open); MAP(huge, __uint(max_entries, 1 << 30);); MAP(fixed, __uint(max_entries, 1);); MAP(unused);
           static u32 size(void *map) { for (u32 i = 0;; i++) { u32 key = i; if (!bpf_map_lookup_elem(map, &key)) return i; } }
           u64 entry(void) { return size(&open) * 100 + size(&huge) * 10 + size(&fixed); }"#,
    );
    let refusal = |image: &Image| Program::new(image, &helpers()).unwrap_err().to_string();
    assert!(refusal(&image).starts_with("`huge`: too many bytes"));
    image.set_max_entries("huge", 2).unwrap();
    assert!(refusal(&image).contains("`open`: a map needs"));
    image.set_max_entries("open", 3).unwrap();
    check_image(&image, Ok(321));

    let mut instance = instantiate(&load(&image, Engine::Interp), &limits());
    assert!(instance.map("unused").unwrap().set(&[0; 4], &[0; 8]).is_err());
    image.set_max_entries("open", 0).unwrap();
    image.set_max_entries("*", 4).unwrap();
    check_image(&image, Ok(421));
    assert_eq!(*image.set_max_entries("none", 1).unwrap_err().kind(), ErrorKind::UnknownMap);
}

/// The objects of these sources, as `ar` packs them.
fn archive(sources: &[String]) -> Vec<u8> {
    let (folder, mut ar) = (tempfile::tempdir().unwrap(), Command::new("ar"));
    ar.args(["rcS", "all.a"]).current_dir(&folder);
    for (number, source) in sources.iter().enumerate() {
        let name = format!("{number}.o");
        fs::write(folder.path().join(&name), Clang::default().source(source)).unwrap();
        ar.arg(name);
    }
    assert!(ar.status().unwrap().success());
    fs::read(folder.path().join("all.a")).unwrap()
}

#[test]
fn each_map_of_an_archive_has_a_name_of_its_own() {
    let member = |function: &str, linkage: &str, rest: &str| {
        format!(
            r#"typedef struct {{ __uint(type, 2); __type(key, u32); __type(value, u8); __uint(max_entries, 1); }} map;
               {linkage} map joined SEC(".maps");
               static map own SEC(".maps"), only_in_{function} SEC(".maps") __attribute__((used));
               #define GET(map) *(u8 *)bpf_map_lookup_elem(&map, &(u32){{ 0 }})
               u64 {function}(void) {{ return GET(joined) * 10 + GET(own); }} {rest}"#
        )
    };
    let entry = "u64 first(void); u64 entry(void) { return first() * 100 + second(); }";
    let members = [member("first", "__attribute__((weak))", ""), member("second", "", entry)];
    let image = read_elf(&archive(&members));
    for engine in Engine::selected() {
        let program = load(&image, engine);
        let mut names: Vec<&str> = program.maps().map(|(name, _)| name).collect();
        names.sort();
        assert_eq!(
            names,
            ["joined", "joined.1", "only_in_first", "only_in_second", "own.1", "own.2"]
        );
        let mut instance = instantiate(&program, &limits());
        for (name, value) in [("joined", 1), ("own.1", 2), ("own.2", 3), ("joined.1", 9)] {
            instance.map(name).unwrap().set(&[0; 4], &[value]).unwrap();
        }
        assert_eq!(instance.run(&mut []), Ok(1213), "{engine:?}");
    }
}

#[test]
fn the_list_of_what_is_missing_goes_on_after_a_map_and_after_a_member() {
    let image = compile_c(
        r#"#define MAP(name, kind, key_type, ...) \
               struct { __uint(type, kind); __type(key, key_type); __uint(max_entries, 2); __VA_ARGS__; } name SEC(".maps")
           int one(void *), other(void *);
           MAP(wide, 2, u64, __type(value, u8));
           MAP(flagged, 2, u32, __type(value, u8); __uint(map_flags, 1 << 8));
           MAP(programs, 3, u32, int (*values[])(void *)) = { .values = { one, other } };
           u64 entry(void *memory) {
               ((void (*)(void *, void *, void *))14)(&wide, &flagged, &programs);
               return 0;
           }"#,
    );
    let mut all = Vec::new();
    Program::refusals(&image, &helpers(), &[], |error| all.push(error.to_string()));
    assert_eq!(all.len(), 5, "{all:?}");
    for expected in ["`wide`", "`flagged`", "helper 14", "`one`", "`other`"] {
        assert!(all.iter().any(|error| error.contains(expected)), "{expected}: {all:?}");
    }
}

#[test]
fn all_that_is_missing_is_listed_once() {
    let image = compile_c(
        r#"struct { __uint(type, 7); __uint(max_entries, 1); } stacks SEC(".maps");
           extern int CONFIG_X __attribute__((section(".kconfig")));
           u64 far(void *), (*volatile table[])(void *) = { far }, unreached(void);
           __attribute__((noinline)) u64 inner(void) { return ((u64 (*)(void))15)() + ((u64 (*)(void))14)(); }
           u64 other(void) { return unreached(); }
           u64 entry(void) { ((void (*)(void))14)(); far(&stacks); return inner() + table[0](0) + CONFIG_X; }"#,
    );
    let mut all = Vec::new();
    Program::refusals(&image, &helpers(), &[], |error| all.push(error.clone()));
    assert_eq!(all[0], Program::new(&image, &helpers()).unwrap_err());
    let expected = ["helper 14", "`stacks`: unsupported map", "`far`", "helper 15", "`CONFIG_X`"];
    assert_eq!(all.len(), expected.len(), "{all:?}");
    for (error, expected) in all.iter().zip(expected) {
        assert!(error.to_string().contains(expected), "{error}");
    }
    Program::refusals(&image, &helpers(), &[("none", None)], |error| all.push(error.clone()));
    assert_eq!(*all[expected.len()].kind(), ErrorKind::NoSuchEntry);
    Program::refusals(&assemble("exit"), &helpers(), &[], |error| panic!("{error}"));
}
