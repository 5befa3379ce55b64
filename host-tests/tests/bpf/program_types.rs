//! A program gets the context that its section asks for, or is refused.

use stillpoint_alloc::System;
use stillpoint_bpf::{EntryKind, FaultKind, Image, Program};
use stillpoint_tests::bpf::{assemble, compile_c, helpers};

use crate::{check_image, refusal};

const OTHER_TYPE: &str = "programs of this section's type are not supported";

fn in_section(section: &str) -> Image<'static> {
    assemble(&format!(".section {section}\nf: mov r0, 2\nexit"))
}

#[test]
fn other_types_get_neither_memory_nor_an_xdp_context() {
    let sections = "kprobe/do_exit kprobe.multi/x tp/a/b cgroup_skb/egress cgroup/connect4 lwt_in sockops \
                    sk_lookup struct_ops/init freplace/f";
    for section in sections.split(' ') {
        let mut as_xdp = in_section(section);
        as_xdp.treat_as_xdp();
        for image in [in_section(section), as_xdp] {
            assert_eq!(image.functions().count(), 0);
            let message = refusal(Ok(image));
            assert!(message.contains(&format!("in f: `{section}`: {OTHER_TYPE}")), "{message}");
        }
    }
}

#[test]
fn xdp_and_plain_sections_keep_their_contexts() {
    let xdp = ["xdp", "xdp.frags", "xdp/cpumap", "xdp/devmap", "xdp_pass"]
        .map(|name| (name, EntryKind::Xdp));
    let plain = ["syscall", "tcp_parser", "iterate", ".text.f"].map(|it| (it, EntryKind::Memory));
    for (section, kind) in xdp.into_iter().chain(plain) {
        let image = in_section(section);
        assert!(image.functions().eq([("f", kind)]), "{section}");
        check_image(&image, Ok(2));
    }
}

#[test]
fn tc_programs_and_socket_filters_get_no_context_that_is_not_set_up() {
    let tc = "tc tc/ingress tc_egress tcx/egress classifier classifier_main action".split(' ');
    let socket = ["socket", "socket1"].map(|name| (name, EntryKind::Socket));
    for (section, kind) in tc.map(|name| (name, EntryKind::Tc)).chain(socket) {
        let mut image = in_section(section);
        image.treat_as_xdp();
        assert!(image.functions().eq([("f", kind)]), "{section}");
        check_image(&image, Err(FaultKind::BadInput));
    }
}

#[test]
fn only_the_entries_that_are_asked_for_are_refused() {
    let programs = r#"__attribute__((noinline)) int shared(volatile int *p) { return *p; }
                      SEC("?lwt_in") int shape(void *skb) { return shared(skb); }"#;
    let alone = compile_c(programs);
    assert_eq!(alone.functions().count(), 0);
    assert!(
        refusal(Ok(alone)).starts_with("line 2, instruction 0 in shape: `?lwt_in`: programs of")
    );

    let both = compile_c(&format!(r#"{programs} SEC("xdp") int pass(void) {{ return 2; }}"#));
    assert!(both.functions().eq([("shared", EntryKind::Memory), ("pass", EntryKind::Xdp)]));
    assert!(Program::with_entries(&both, &helpers(), &["pass"]).is_ok());
    assert!(Program::with_entries(&both, &helpers(), &["pass", "shape"]).is_err());
}

#[test]
fn a_socket_buffer_shows_the_type_where_the_section_does_not() {
    let object = stillpoint_tests::bpf::Clang::default().source(
        r#"struct __sk_buff { u32 len; };
           SEC("from_netdev") int shape(const struct __sk_buff *skb) { return skb->len; }"#,
    );
    let mut image = Image::from_elf(&object, &System).unwrap();
    assert!(image.functions().eq([("shape", EntryKind::Tc)]));
    image.treat_as(EntryKind::Socket);
    assert!(image.functions().eq([("shape", EntryKind::Socket)]));
    image.treat_as_xdp();
    assert!(refusal(Ok(image)).ends_with("takes a `struct __sk_buff` cannot run as XDP"));
}
