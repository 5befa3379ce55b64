//! A program's successor keeps the entries of its maps, or is refused.

use stillpoint_kernel::protocol::{Action, MapContents, Options, Replaced, Source, Summary, Tier};
use stillpoint_tests::bpf::Clang;

use crate::{Fixture, options, with_engine};

/// A program with the map `m`, which returns the value for the key 1, or else -1.
fn object(kind: &str, max_entries: u32, value: &str) -> Vec<u8> {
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
    fn fill(&mut self, object: &[u8], tier: Tier) {
        self.act::<Summary>(Action::Load(Source::Elf(object), options(tier))).unwrap();
        for key in [3, 1, 2] {
            let (key, value) = (&[key, 0, 0, 0], Some(&[10 * key][..]));
            self.act::<()>(Action::Update { map: "m", key, value }).unwrap();
        }
    }

    fn replace(&mut self, source: Source<'_>, options: Options, discarded: &[&str]) -> Changes {
        let discarded = discarded.iter().map(|&name| name.into()).collect();
        self.act(Action::Replace { source, options, discarded }).map(|it: Replaced| it.changes)
    }

    fn values(&mut self) -> Vec<u8> {
        let maps: Vec<MapContents> = self.act(Action::Maps).unwrap();
        maps[0].entries().map(|(_, value)| value[0]).collect()
    }
}

type Changes = Result<Vec<String>, String>;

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
        for tier in Tier::ALL {
            with_engine(None, |engine| {
                engine.fill(&old, tier);
                assert_eq!(engine.replace(Source::Elf(&new), options(tier), &[]), Ok(vec![]));
                assert_eq!((engine.values(), engine.run()), (values.into(), Ok(10)));
            });
        }
    }
}

#[test]
fn a_map_that_cannot_hold_them_is_refused_unless_they_are_discarded() {
    for (old, new, max_entries, value, cause) in [
        ("HASH", "HASH", 2, "u8", "holds only 2"),
        ("HASH", "LRU_HASH", 2, "u8", "holds only 2"),
        ("ARRAY", "ARRAY", 3, "u8", "map `m`: "),
        ("HASH", "HASH", 8, "u16", "values of 2"),
        ("ARRAY", "HASH", 8, "u8", "it was BPF_MAP_TYPE_ARRAY"),
    ] {
        let (old, new) = (object(old, 8, "u8"), object(new, max_entries, value));
        with_engine(None, |engine| {
            engine.fill(&old, Tier::Fast);
            let mut replace =
                |discarded| engine.replace(Source::Elf(&new), options(Tier::Fast), discarded);
            let refusal = replace(&[]).unwrap_err();
            assert!(refusal.contains(cause) && refusal.contains("--discard m"), "{refusal}");
            assert_eq!(replace(&["n"]), Err("there is no map `n` to discard".into()));
            assert_eq!((engine.values().len(), engine.run()), (3, Ok(10)));
            engine.replace(Source::Elf(&new), options(Tier::Fast), &["m"]).unwrap();
            assert_eq!(engine.values(), []);
        });
    }
}

#[test]
fn what_does_not_carry_over_is_told() {
    with_engine(None, |engine| {
        engine.fill(&object("HASH", 8, "u8"), Tier::Fast);
        engine.run().unwrap();
        let options = Options { hardened: true, heap: 4096, ..options(Tier::Fast) };
        let changes = [
            "the new version has no map `m`, so its entries (3) are gone",
            "the globals, the heap and the figures start afresh",
            "--harden changes from off to on",
            "--heap changes from 1048576 to 4096",
        ];
        assert_eq!(engine.replace(Source::Assembly("exit"), options, &[]).unwrap(), changes);
    });
}
