//! Follows a case on one of Stillpoint's engines.

use hex::encode;
use stillpoint_bpf::{EntryKind, Instance, MapError, MapType, Packet, Program};
use stillpoint_tests::bpf::{Engine, TestHost, instantiate, limits, linux_helpers, read_elf};
use stillpoint_tests::guard::forbid_global;

use crate::script::{Case, Step};

type TestInstance = Instance<'static, TestHost>;

/// The programs of a case, with its sizes and settings.
pub fn link(case: &Case) -> Program<'static, TestHost> {
    let link = || {
        let mut image = read_elf(&case.object);
        image.relocate(None)?;
        case.sizes.iter().try_for_each(|(map, size)| image.set_max_entries(map, *size))?;
        case.settings.iter().try_for_each(|(name, bytes)| image.set_global(name, bytes))?;
        let names: Vec<&str> = case.programs.iter().map(String::as_str).collect();
        Program::with_entries(&image, &linux_helpers(), &names)
    };
    link().unwrap_or_else(|error| panic!("{}: {error}", case.name))
}

/// The lines that come of each step.
pub fn transcript(case: &Case, engine: Engine) -> Vec<Vec<String>> {
    let program = engine.prepare(&link(case)).unwrap();
    let mut instance = instantiate(&program, &limits());
    // In the guest, a program's egress is the loopback device too.
    for (entry, ..) in program.entries().filter(|&(.., kind)| kind == EntryKind::Xdp) {
        instance.own_context(entry).unwrap()[20] = 1;
    }
    case.steps.iter().map(|step| follow(&mut instance, step)).collect()
}

fn follow(instance: &mut TestInstance, step: &Step) -> Vec<String> {
    let result = |result: Result<(), MapError>| {
        vec![format!("result {}", result.map_or_else(|it| -it.errno(), |()| 0))]
    };
    match step {
        Step::Update(map, key, value) => result(instance.map(map).unwrap().set(key, value)),
        Step::Delete(map, key) => result(instance.map(map).unwrap().remove(key)),
        Step::Run(program, frame) => {
            [run(instance, program, frame)].into_iter().chain(events(instance)).collect()
        }
        Step::AddRoutes => {
            instance.context_mut().has_routes = true;
            Vec::new()
        }
        Step::ShowMap(map) => entries(instance, map),
        Step::ShowGlobal(name) => {
            let mut bytes =
                vec![0; instance.program().globals().find(|it| it.0 == name).unwrap().1];
            instance.read_global(name, &mut bytes).unwrap();
            vec![format!("global {name} {}", encode(bytes))]
        }
    }
}

fn run(instance: &mut TestInstance, name: &str, frame: &[u8]) -> String {
    let entry = instance.program().entry(name).unwrap();
    let mut buffer =
        vec![0; Packet::buffer_size(instance.program().kind(entry).unwrap(), frame.len())];
    let data = Packet::HEADROOM..Packet::HEADROOM + frame.len();
    buffer[data.clone()].copy_from_slice(frame);
    let mut packet = Packet::new(&mut buffer, data);
    instance.context_mut().tunnel = None;
    let result = match forbid_global(|| instance.call_frame(entry, &mut packet)) {
        Ok(result) => result as u32,
        Err(fault) => return format!("fault {}", instance.program().explain(&fault)),
    };
    let bounds = packet.bounds();
    let bytes = &buffer[bounds.metadata..bounds.end];
    let shown = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    format!("verdict {result} {} {}", bytes.len(), encode(&bytes[..shown]))
}

fn events(instance: &mut TestInstance) -> Vec<String> {
    let (program, mut lines) = (instance.program().clone(), Vec::new());
    for (name, map) in program.maps().filter(|(_, map)| map.kind.has_records()) {
        // Linux pads a perf sample, so that it ends at a multiple of 8 with the 4 bytes of its length.
        let padding = |len: usize| {
            if map.kind == MapType::RINGBUF { 0 } else { (len + 4).next_multiple_of(8) - 4 - len }
        };
        let mut show = |it: &[u8]| {
            lines.push(format!("event {name} {}{}", encode(it), "00".repeat(padding(it.len()))))
        };
        while instance.map(name).unwrap().take_record(&mut show).is_ok() {}
    }
    lines
}

fn entries(instance: &mut TestInstance, name: &str) -> Vec<String> {
    let (mut map, mut lines) = (instance.map(name).unwrap(), Vec::new());
    let mut show = |key: &[u8], value: &[u8]| {
        lines.push(format!("entry {name} {} {}", encode(key), encode(value)))
    };
    match map.definition().kind {
        MapType::QUEUE | MapType::STACK => {
            while map.get(&[]).map(|value| show(&[], value)).is_some() {
                map.remove(&[]).unwrap();
            }
        }
        MapType::ARRAY | MapType::PERCPU_ARRAY => map.for_each(|key, value| {
            if value.iter().any(|&byte| byte != 0) {
                show(key, value);
            }
        }),
        _ => map.for_each(show),
    }
    lines
}
