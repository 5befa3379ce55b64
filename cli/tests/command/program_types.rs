//! Programs of Linux's other types get no context from any command.

use crate::support::{Folder, MACHINES, assert_has, pcap};

const TUNNEL: &str = r#"
    __attribute__((noinline)) int first_word(volatile int *words) { return *words; }
    __attribute__((section("lwt_in"))) int shape(void *skb) { return first_word(skb); }"#;
const XDP: &str = r#"__attribute__((section("xdp"))) int pass(void) { return 2; }"#;
const REFUSAL: &str = "in shape: `lwt_in`: programs of this section's type are not supported";

fn folder() -> Folder {
    let both = [TUNNEL, XDP].concat();
    Folder::new().with("lwt.c", TUNNEL).with("both.c", both).with("in.pcap", pcap(&[vec![0; 60]]))
}

#[test]
fn such_a_program_is_refused_on_the_host_and_in_the_kernel() {
    let folder = folder();
    folder.run("compile lwt.c").exits(1, &[REFUSAL]);
    for machine in MACHINES {
        for input in ["lwt.c", "lwt.c --pcap in.pcap", "both.c --pcap in.pcap --entry shape"] {
            folder.run(&format!("{machine} {input}")).exits(1, &[REFUSAL]);
        }
    }
    folder.shell("load lwt.c").exits(1, &[REFUSAL]);
}

#[test]
fn an_xdp_program_beside_it_runs() {
    let folder = folder();
    folder.run("run both.c --pcap in.pcap").gives("pass");
    assert_has(&folder.shell("load both.c\nattach both xdp\nsend in.pcap").success(), &["1 pass"]);
}
