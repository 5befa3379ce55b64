//! The XDP programs in Debian's packages, on ordinary and cut-off frames: with empty maps, and then with entries.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{EM_BPF, FileHeader64};
use object::read::elf::FileHeader;
use stillpoint_bpf::{EntryKind, MapType};
use stillpoint_tests::bpf::read_elf;
use stillpoint_tests::debian::unpacked;

use crate::script::{Case, Step};
use crate::{compare, ours, packets};

const PACKAGES: [&str; 4] = ["libxdp1", "xdp-tests", "xdp-tools", "libknot13"];

/// What their loaders would set, for whichever object has a global of the name. The rest of it is zeros.
const SETTINGS: &[(&str, &str)] = &[
    ("nr_cpus", "01"),
    ("ifindex_out", "01"),
    ("tx_mac_addr", "0200000000aa"),
    ("rxq_stats", "01"),
    ("read_data", "01"),
    ("swap_macs", "01"),
    ("action", "03"),
    // The device, the first port and the number of ports.
    ("config", "01000000 e02e 0300"),
    // The device, and how many bytes to capture.
    ("trace_cfg", "01000000 28"),
    // Three programs, of which the first two let the next one run.
    ("conf", "ec020300 00000080 00000080"),
];

/// From 2001:db8::1 port 53 to 2001:db8::9 port 1000.
const FLOW: &str = "20010db8000000000000000000000001 20010db8000000000000000000000009 03e8 0035";

/// The same for maps, with a key and a value.
const ENTRIES: &[(&str, &str, &str)] = &[
    ("cpus_count", "00", "01"),
    ("cpu_map", "00", "40"),
    ("tx_port", "00", "01"),
    ("tx_port_general", "00", "01"),
    ("tx_port_native", "00", "01"),
    ("forward_map_general", "01", "01"),
    ("forward_map_native", "01", "01"),
    ("mac_map", "01", "0200000000bb"),
    ("xsks_map", "00", "00"),
    // UDP and TCP to port 53.
    ("opts_map", "00", "0700 3500"),
    ("filter_ports", "0035", "0f"),
    ("filter_ipv4", "c0000209", "01"),
    ("filter_ipv6", "20010db8000000000000000000000001", "02"),
    ("filter_ethernet", "ffffffffffff", "02"),
    ("state_map", "00", FLOW),
];

/// A connection that is running. It keeps the time of its last progress, so it starts afresh for each frame, and
/// is compared only by the packets that it sends.
const CONNECTION: (&str, &str, &str) = (
    "flow_state_map",
    FLOW,
    "00000000 020000000009 020000000001 0000000000000000 0000000000000000 02000000 10000000 01000000 00000000 \
     00000000 00000000 00000000 0020",
);

/// The objects that lie in the files under `path`, whole or inside an executable, each with a name.
fn find_objects(path: &Path, objects: &mut BTreeMap<Vec<u8>, String>) {
    if path.is_symlink() {
        return;
    }
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .for_each(|it| find_objects(&it.unwrap().path(), objects));
    }
    let file = fs::read(path).unwrap();
    for start in (0..file.len()).filter(|&at| file[at] == 0x7f) {
        let Ok(header) = FileHeader64::<LE>::parse(&file[start..]) else { continue };
        if header.e_machine(LE) == EM_BPF {
            let len = header.e_shoff(LE) as usize + 64 * usize::from(header.e_shnum(LE));
            objects.insert(file[start..][..len].into(), format!("{} at {start}", path.display()));
        }
    }
}

fn padded(hex: &str, len: usize) -> Vec<u8> {
    let mut bytes = hex::decode(hex.replace(' ', "")).unwrap();
    bytes.resize(len, 0);
    bytes
}

/// The case for an object, if it has any XDP program.
fn case((object, name): (Vec<u8>, String)) -> Option<Case> {
    let image = read_elf(&object);
    let programs: Vec<String> =
        image.functions().filter(|it| it.1 == EntryKind::Xdp).map(|it| it.0.into()).collect();
    programs.first()?;
    let mut case = Case { name, object, programs, sizes: vec![("*".into(), 2)], ..Case::default() };
    let program = ours::link(&case);
    let setting = |(name, len): (&str, usize)| {
        Some((name.into(), padded(SETTINGS.iter().find(|it| it.0 == name)?.1, len)))
    };
    case.settings = program.globals().filter_map(setting).collect();
    let update = |&(name, key, value): &(&str, &str, &str)| {
        let (_, map) = program.maps().find(|it| it.0 == name)?;
        Some(Step::Update(
            name.into(),
            padded(key, map.key_size as usize),
            padded(value, map.value_size as usize),
        ))
    };
    let routed = [("opts_map", "00", "4700 3500")];
    for entries in [&[][..], ENTRIES, &routed] {
        let updates: Vec<Step> = entries.iter().filter_map(update).collect();
        if updates.is_empty() && !entries.is_empty() {
            continue;
        }
        case.steps.extend(updates);
        for frame in packets::whole_and_cut() {
            case.steps.extend(update(&CONNECTION).filter(|_| !entries.is_empty()));
            case.steps
                .extend(case.programs.iter().map(|name| Step::Run(name.clone(), frame.clone())));
        }
    }
    // Linux lets nobody read a map of sockets.
    let maps = program.maps().filter(|(name, map)| {
        !map.kind.has_records() && map.kind != MapType::XSKMAP && *name != CONNECTION.0
    });
    case.steps.extend(maps.map(|(name, _)| Step::ShowMap(name.into())));
    case.steps.extend(case.settings.iter().map(|(name, _)| Step::ShowGlobal(name.clone())));
    Some(case)
}

#[test]
fn the_xdp_programs_of_debian_do_what_they_do_in_linux() {
    let mut objects = BTreeMap::new();
    for package in PACKAGES {
        let Some(folder) = unpacked(package) else { return };
        find_objects(&folder, &mut objects);
    }
    let cases: Vec<Case> = objects.into_iter().filter_map(case).collect();
    assert_eq!(cases.iter().map(|case| case.programs.len()).sum::<usize>(), 43);
    let Some(transcripts) = compare(&cases) else { return };
    for start in ["verdict 0", "verdict 1", "verdict 2", "verdict 3", "verdict 4", "event", "entry"]
    {
        assert!(transcripts.iter().flatten().any(|line| line.starts_with(start)), "no `{start}`");
    }
}
