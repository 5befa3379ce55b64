//! Objects as older compilers and other loaders have them: the section `maps`, and no machine.

use stillpoint_bpf::{MapDefinition, MapType, Program};
use stillpoint_tests::bpf::{Clang, helpers, read_elf};

use crate::check_image;
use crate::objects::{assembled, assert_refused, function};

fn maps_of(object: &[u8]) -> Vec<(String, MapDefinition)> {
    let program = Program::new(&read_elf(object), &helpers()).unwrap();
    program.maps().map(|(name, definition)| (name.into(), definition)).collect()
}

#[test]
fn maps_in_the_old_sections_need_no_btf_and_mix_with_the_new() {
    let old = r#"
        struct aya { u32 type, key, value, entries, flags, id, pinning; };
        struct aya seen SEC("maps") = { 2, 4, 8, 4 };
        static struct aya hidden SEC("maps") = { 2, 4, 8, 2, .pinning = 1 };
        struct { u32 type, key, value, entries; } apart SEC("maps/apart") = { 1, 4, 8, 1 };
        u64 entry(void) {
            u32 key = 3;
            u64 value = 42, *found;
            bpf_map_update_elem(&seen, &key, &value, 0);
            bpf_map_update_elem(&apart, &key, bpf_map_lookup_elem(&seen, &key), 0);
            found = bpf_map_lookup_elem(&apart, &key);
            return bpf_map_lookup_elem(&hidden, &key) ? 0 : *found;
        }"#;
    check_image(&read_elf(&Clang::default().with(&["-g0"]).source(old)), Ok(42));

    let new = r#"struct { __uint(type, 2); __type(key, u32); __type(value, u8);
                          __uint(max_entries, 9); } new SEC(".maps");"#;
    let both = Clang::default().source(&format!("{new} {old}"));
    check_image(&read_elf(&both), Ok(42));
    assert!(maps_of(&both).contains(&("new".into(), MapDefinition::new(MapType::ARRAY, 4, 1, 9))));
}

#[test]
fn a_definition_without_a_size_ends_at_the_next() {
    let object = |maps: &str| {
        let entry = function("entry", "r1 = a ll; r1 = b ll; exit");
        assembled(&format!(r#"{entry} .section maps, "aw"; .globl a; .globl b; {maps}"#))
    };
    let mut with_flags = MapDefinition::new(MapType::HASH, 2, 3, 4);
    with_flags.flags = 1;
    assert_eq!(
        maps_of(&object("a: .long 2, 4, 8, 16; b: .long 1, 2, 3, 4, 1")),
        [("a".into(), MapDefinition::new(MapType::ARRAY, 4, 8, 16)), ("b".into(), with_flags)]
    );
    assert_refused(&object("a: .long 2, 4, 8; b: .long 1, 2, 3, 4"), "`a`: damaged input: a map's");
    assert_refused(&object("a: b: .long 1, 2, 3, 4"), "two maps overlap");
}

#[test]
fn an_object_may_name_no_machine() {
    const MACHINE: usize = 18;
    let mut object = assembled(&function("entry", "r0 = 42; exit"));
    object[MACHINE] = 0;
    check_image(&read_elf(&object), Ok(42));
}

#[test]
fn static_functions_and_maps_may_have_no_type() {
    let image = read_elf(&assembled(
        r#".section first, "ax"; one: r1 = map ll; r0 = 41; label: r0 += 1; exit
           .section maps, "aw"; map: .long 2, 4, 8, 1"#,
    ));
    let link = |name| Program::with_entries(&image, &helpers(), &[name]);
    assert!(link("one").unwrap().maps().map(|it| it.0).eq(["map"]));
    assert!(link("label").is_err());
}
