//! A program's successor keeps the entries of its maps, or is refused.

use stillpoint_supervisor::protocol::{
    Action, ExecutionTier, LoadOptions, MapContents, ProgramSource, ProgramSpec, Replacement,
    Request, RequestErrorKind,
};
use stillpoint_tests::bpf::Clang;

use crate::{Answer, CHECKED, Fixture, options, with_supervisor};

/// A program with the map `m`, which returns the value for the key 1, or else -1.
pub fn object(kind: &str, max_entries: u32, value: &str) -> Vec<u8> {
    Clang::default().source(&format!(
        r#"struct {{
            __uint(type, BPF_MAP_TYPE_{kind});
            __uint(max_entries, {max_entries});
            __type(key, u32);
            __type(value, {value});
        }} m SEC(".maps");
        u64 entry(void) {{
            u32 key = 1;
            u8 *value = bpf_map_lookup_elem(&m, &key);
            return value ? *value : -1;
        }}"#
    ))
}

impl Fixture {
    /// Loads a program whose map has the keys 3, 1 and 2, each with ten times that as its value.
    fn fill(&mut self, object: &[u8], tier: ExecutionTier) {
        self.load(ProgramSource::Elf(object), options(tier)).unwrap();
        for key in [3, 1, 2] {
            let (key, value) = (&[key, 0, 0, 0], &[10 * key]);
            self.act::<()>(Action::Update { map: "m", key, values: vec![value] }).unwrap();
        }
    }

    pub fn replace(
        &mut self,
        source: ProgramSource<'_>,
        options: LoadOptions,
        discarded: &[&str],
    ) -> Answer<Box<Replacement>> {
        let discarded = discarded.iter().map(|&name| name.into()).collect();
        self.ask(Request::Replace(ProgramSpec { name: "p", source, options }, discarded))
    }

    fn values(&mut self) -> Vec<u8> {
        let maps: Vec<MapContents> = self.act(Action::Maps).unwrap();
        maps[0].entries().flat_map(|(_, values)| values.map(|value| value[0])).collect()
    }
}

#[test]
fn entries_move_to_any_map_that_holds_them() {
    for (old, new, max_entries, values) in [
        ("HASH", "HASH", 100, [30, 10, 20]),
        ("HASH", "LRU_HASH", 3, [30, 10, 20]),
        ("LRU_HASH", "PERCPU_HASH", 8, [30, 10, 20]),
        ("ARRAY", "ARRAY", 100, [10, 20, 30]),
        ("ARRAY", "PERCPU_ARRAY", 4, [10, 20, 30]),
    ] {
        let (old, new) = (object(old, 8, "u8"), object(new, max_entries, "u8"));
        for tier in ExecutionTier::ALL {
            with_supervisor(CHECKED, |supervisor| {
                supervisor.fill(&old, tier);
                let replacement =
                    supervisor.replace(ProgramSource::Elf(&new), options(tier), &[]).unwrap();
                assert_eq!((replacement.lost_maps, replacement.old_calls), (vec![], 0));
                assert_eq!((supervisor.values(), supervisor.run()), (values.into(), 10));
            });
        }
    }
}

#[test]
fn an_lru_table_keeps_the_order_in_which_it_evicts() {
    let object = object("LRU_HASH", 3, "u8");
    with_supervisor(CHECKED, |supervisor| {
        supervisor.fill(&object, ExecutionTier::Fast);
        assert_eq!(supervisor.run(), 10);
        supervisor.replace(ProgramSource::Elf(&object), options(ExecutionTier::Fast), &[]).unwrap();
        for key in [4, 5] {
            let (key, value) = (&[key, 0, 0, 0], &[10 * key]);
            supervisor.act::<()>(Action::Update { map: "m", key, values: vec![value] }).unwrap();
        }
        assert_eq!(supervisor.values(), [10, 40, 50]);
    });
}

#[test]
fn a_map_that_cannot_hold_them_is_refused_unless_they_are_discarded() {
    for (old, new, max_entries, value, cause) in [
        ("HASH", "HASH", 2, "u8", "holds only 2"),
        ("HASH", "LRU_HASH", 2, "u8", "holds only 2"),
        ("ARRAY", "ARRAY", 3, "u8", "map `m`: "),
        ("HASH", "HASH", 8, "u16", "2-byte values"),
        ("ARRAY", "HASH", 8, "u8", "it was BPF_MAP_TYPE_ARRAY"),
    ] {
        let (old, new) = (object(old, 8, "u8"), object(new, max_entries, value));
        with_supervisor(CHECKED, |supervisor| {
            supervisor.fill(&old, ExecutionTier::Fast);
            let mut replace = |discarded| {
                supervisor.replace(
                    ProgramSource::Elf(&new),
                    options(ExecutionTier::Fast),
                    discarded,
                )
            };
            let refusal = replace(&[]).unwrap_err();
            assert!(refusal.message.contains(cause), "{refusal}");
            assert_eq!(refusal.kind, RequestErrorKind::WouldLoseEntries("m".into()));
            assert_eq!(replace(&["n"]).unwrap_err().message, "there is no map `n` to discard");
            assert_eq!((supervisor.values().len(), supervisor.run()), (3, 10));
            supervisor
                .replace(ProgramSource::Elf(&new), options(ExecutionTier::Fast), &["m"])
                .unwrap();
            assert_eq!(supervisor.values(), []);
        });
    }
}

#[test]
fn what_does_not_carry_over_is_told() {
    with_supervisor(CHECKED, |supervisor| {
        supervisor.fill(&object("HASH", 8, "u8"), ExecutionTier::Fast);
        supervisor.run();
        let options = LoadOptions { hardened: true, heap: 4096, ..options(ExecutionTier::Fast) };
        let replacement =
            supervisor.replace(ProgramSource::Assembly("exit"), options, &[]).unwrap();
        let Replacement { summary, lost_maps, old_calls, old_options, .. } = *replacement;
        assert_eq!(lost_maps, [("m".into(), 3)]);
        assert_eq!((old_calls, summary.stats.calls), (1, 0));
        assert_eq!((old_options.hardened, old_options.heap), (false, 1 << 20));
    });
}
