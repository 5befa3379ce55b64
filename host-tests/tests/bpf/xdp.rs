//! `struct xdp_md`, and the objects of Debian's xdp-filter as they ship.

use stillpoint_bpf::{FaultKind, Verdict};
use stillpoint_tests::bpf::*;

use crate::check_image;

fn xdp(body: &str) -> stillpoint_bpf::Image<'static> {
    compile_c(&format!(
        r#"SEC("xdp") u64 filter(struct xdp_md *md) {{
               u8 *data = (u8 *)(long)md->data, *end = (u8 *)(long)md->data_end; {body} }}"#
    ))
}

#[test]
fn the_contexts_fields_are_pointers_into_the_packet() {
    check_image(&xdp("return end - data;"), Ok(64));
    check_image(&xdp("end[-1] = 3; return data[63] + (md->data_meta == md->data);"), Ok(4));
    check_image(&xdp("return *end;"), Err(FaultKind::OutOfBounds));
    check_image(&xdp("return data[-1];"), Err(FaultKind::OutOfBounds));
    check_image(&xdp("return md[1].data;"), Err(FaultKind::OutOfBounds));
    check_image(&xdp("return md->data_end += 8;"), Err(FaultKind::ReadOnly));
}

#[test]
fn the_host_names_the_interface_and_a_packet_ends_with_its_call() {
    let body = "static u8 *volatile kept; if (!kept) kept = data;
                return *kept + 10 * md->ingress_ifindex + 100 * md->rx_queue_index;";
    let image = xdp(body);
    for engine in Engine::selected() {
        let mut instance = instantiate(&load(&image, engine), &limits());
        instance.set_ingress(2, 3);
        assert_eq!(call(&mut instance, &mut [1]), Ok(321), "{engine:?}");
        assert_eq!(call(&mut instance, &mut [1]).unwrap_err().kind(), FaultKind::OutOfBounds);
    }
}

#[test]
fn all_ten_objects_of_xdp_filter_give_their_verdicts_and_counters() {
    for trial in xdp_filter::trials() {
        let image = read_elf(&std::fs::read(&trial.object).unwrap());
        for engine in Engine::selected() {
            let place = format!("{} on {engine:?}", trial.object.display());
            let mut instance = instantiate(&load(&image, engine), &limits());
            for rule in &trial.before {
                instance.map(rule.map).unwrap().set(&rule.key, &rule.value).unwrap();
            }
            for (packet, verdict) in &trial.packets {
                let result = call(&mut instance, &mut packet.clone()).map(Verdict::from_result);
                assert_eq!(result, Ok(*verdict), "{place}: {packet:x?}");
            }
            for counter in &trial.after {
                let mut map = instance.map(counter.map).unwrap();
                assert_eq!(map.get(&counter.key), Some(&counter.value[..]), "{place}: {counter:?}");
            }
        }
    }
}
