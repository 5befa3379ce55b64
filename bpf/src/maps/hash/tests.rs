//! The tables under loom, which runs each test in every order that its threads' steps can take.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::vec::Vec;

use loom::model::Builder;

use super::*;
use crate::maps::UpdateMode;
use crate::maps::testing::{self, in_use, quota};
use crate::maps::update::FREE;
use crate::model::MapType;

/// A table with one bucket, in which a value is reused as early as it can be.
fn table(kind: MapType, max_entries: u32, keys: &[u8]) -> HashTable<'static> {
    let definition = MapDefinition::new(kind, 1, 1, max_entries);
    let shape = TableShape { buckets: 1, ..TableShape::with(&definition, 1, 1, 2) };
    let table = HashTable::of_shape(shape, &definition, &Limits::new(), &quota()).unwrap();
    keys.iter().for_each(|&key| set(&table, key, 10 * key, UpdateMode::Any).unwrap());
    table
}

fn set(table: &HashTable, key: u8, value: u8, mode: UpdateMode) -> Result<(), MapError> {
    table.update(&[key], &Update { mode, ..Update::by_host(&[value]) }, true)
}

fn get(table: &HashTable, key: u8) -> Option<u8> {
    let mut value = [0];
    table.read(&[key], 0, &mut value, false).ok().map(|()| value[0])
}

/// Its entries. Every record must be either in use or free, and none may be both.
fn contents(table: &HashTable) -> BTreeMap<u8, u8> {
    let keys = table.keys(true);
    let entries: BTreeMap<_, _> = keys.map(|key| (key[0], get(table, key[0]).unwrap())).collect();
    assert_eq!(table.census.len(&table.trie.buckets) as usize, entries.len());
    assert_eq!(in_use(&table.trie.entries), entries.len());
    assert_eq!(in_use(&table.trie.nodes), entries.len().saturating_sub(1));
    assert!((entries.len()..=entries.len() + 1).contains(&in_use(&table.cells.pool)));
    entries
}

/// A race whose `check` gets the table's entries.
fn race<A: Send + 'static, B: 'static>(
    new: fn() -> HashTable<'static>,
    first: fn(&HashTable<'static>) -> A,
    second: fn(&HashTable<'static>) -> B,
    check: fn(A, B, BTreeMap<u8, u8>),
) {
    testing::race(new, first, second, move |a, b, table| check(a, b, contents(table)));
}

#[test]
fn a_key_that_stays_is_found_while_its_neighbours_come_and_go() {
    race(
        || table(MapType::HASH, 4, &[1, 2, 3]),
        |table| (table.delete(&[2], true, FREE), set(table, 4, 40, UpdateMode::Any)),
        |table| [get(table, 1), get(table, 3), get(table, 2)],
        |writes, [one, three, two], entries| {
            assert_eq!((writes, one, three), ((Ok(()), Ok(())), Some(10), Some(30)));
            assert!(matches!(two, None | Some(20)));
            assert_eq!(entries, [(1, 10), (3, 30), (4, 40)].into());
        },
    );
}

#[test]
fn of_two_that_create_a_key_one_succeeds() {
    race(
        || table(MapType::HASH, 4, &[1]),
        |table| set(table, 2, 21, UpdateMode::Create),
        |table| set(table, 2, 22, UpdateMode::Create),
        |first, second, entries| {
            let (loser, value) = if first.is_ok() { (second, 21) } else { (first, 22) };
            assert_eq!((loser, entries), (Err(MapError::Exists), [(1, 10), (2, value)].into()));
        },
    );
}

#[test]
fn two_changes_to_one_bucket_both_hold() {
    race(
        || table(MapType::HASH, 4, &[1, 2, 3]),
        |table| table.delete(&[1], true, FREE),
        |table| set(table, 4, 40, UpdateMode::Any),
        |first, second, entries| {
            assert_eq!((first, second), (Ok(()), Ok(())));
            assert_eq!(entries, [(2, 20), (3, 30), (4, 40)].into());
        },
    );
}

#[test]
fn a_late_update_does_not_reach_the_key_that_took_the_entry() {
    race(
        || table(MapType::HASH, 2, &[1]),
        |table| (table.delete(&[1], true, FREE), set(table, 2, 20, UpdateMode::Any)),
        |table| set(table, 1, 11, UpdateMode::Replace),
        |writes, replaced, entries| {
            assert_eq!((writes, entries), ((Ok(()), Ok(())), [(2, 20)].into()));
            assert!(matches!(replaced, Ok(()) | Err(MapError::NotFound)));
        },
    );
}

#[test]
fn a_listing_has_a_key_once_however_often_it_is_replaced() {
    race(
        || table(MapType::HASH, 2, &[1]),
        |table| [11, 12].map(|value| set(table, 1, value, UpdateMode::Any)),
        |table| table.keys(true).count(),
        |_, listed, entries| assert_eq!((listed, entries), (1, [(1, 12)].into())),
    );
}

#[test]
fn a_table_never_ends_with_more_than_its_entries() {
    race(
        || table(MapType::HASH, 2, &[1]),
        |table| set(table, 2, 20, UpdateMode::Any),
        |table| set(table, 3, 30, UpdateMode::Any),
        |first, second, entries| {
            assert_eq!((first.and(second), entries.len()), (Err(MapError::Full), 2));
        },
    );
    race(
        || table(MapType::LRU_HASH, 1, &[1]),
        |table| set(table, 2, 20, UpdateMode::Any),
        |table| table.delete(&[1], true, FREE),
        |set, _, entries| assert_eq!((set, entries), (Ok(()), [(2, 20)].into())),
    );
}

#[test]
fn an_insertion_that_is_refused_takes_no_room() {
    race(
        || table(MapType::HASH, 1, &[1]),
        |table| set(table, 2, 20, UpdateMode::Any),
        |table| table.delete(&[1], true, FREE).and(set(table, 3, 30, UpdateMode::Any)),
        |first, second, entries| assert_eq!((first.or(second), entries.len()), (Ok(()), 1)),
    );
}

#[test]
fn the_last_place_is_not_refused_to_the_key_that_takes_it() {
    race(
        || table(MapType::HASH, 2, &[1]),
        |table| set(table, 2, 21, UpdateMode::Any),
        |table| set(table, 2, 22, UpdateMode::Any),
        |first, second, entries| assert_eq!((first, second, entries.len()), (Ok(()), Ok(()), 2)),
    );
}

#[test]
fn the_place_of_a_key_that_is_seen_to_be_gone_is_free() {
    race(
        || table(MapType::HASH, 1, &[1]),
        |table| table.delete(&[1], true, FREE),
        |table| get(table, 1).is_none().then(|| set(table, 2, 20, UpdateMode::Any)),
        |deleted, set, _| assert_eq!((deleted, set.unwrap_or(Ok(()))), (Ok(()), Ok(()))),
    );
}

const ENTRIES: u32 = 64;

/// The most nodes that a search passes in a table with the default secret, of the keys that `choose` gives for that.
fn depth_with(size: usize, choose: fn(&HashTable, usize) -> Vec<[u8; 16]>) -> u32 {
    let (mut model, depth) = (Builder::new(), Arc::new(std::sync::Mutex::new(0)));
    model.max_branches = 60_000;
    let result = depth.clone();
    model.check(move || {
        let definition = MapDefinition::new(MapType::HASH, size as u32, 1, ENTRIES);
        let table = HashTable::new(&definition, &Limits::new(), &quota()).unwrap();
        let keys = choose(&table, size);
        let keys = keys.iter().map(|key| &key[..size]);
        keys.clone().for_each(|key| table.update(key, &Update::by_host(&[0]), false).unwrap());
        assert!(keys.clone().all(|key| table.lookup(key, 0, false).is_some()));
        *depth.lock().unwrap() = keys.map(|it| table.trie.depth_of(&table.key(it))).max().unwrap();
    });
    *result.lock().unwrap() as u32
}

#[test]
fn keys_chosen_to_collide_under_the_default_secret_cost_a_logarithm() {
    let logarithm = ENTRIES.ilog2()..=2 * ENTRIES.ilog2();
    for size in [4, 8] {
        let depth = depth_with(size, |table, size| {
            let is_in_bucket =
                |key: &[u8; 16]| (table.key(&key[..size]).quick as u32).is_multiple_of(ENTRIES);
            (0u128..).map(u128::to_le_bytes).filter(is_in_bucket).take(ENTRIES as usize).collect()
        });
        assert!(logarithm.contains(&depth), "{size}: {depth}");
    }
    // The first word makes a product 0, so all have one quick hash. By their own bits they would form a chain.
    let depth = depth_with(16, |table, _| {
        let key = |bit: u32| (1 << (64 + bit) | u128::from(table.secret.quick[1])).to_le_bytes();
        assert!((0..ENTRIES).all(|bit| table.key(&key(bit)).quick == table.key(&key(0)).quick));
        (0..ENTRIES).map(key).collect()
    });
    assert!(logarithm.contains(&depth), "{depth}");
}

#[test]
fn ordinary_keys_are_spread_under_any_secret() {
    const KEYS: usize = 4096;
    for (secret, size) in (0..4).flat_map(|secret| [2, 4, 6, 8, 13, 16, 40].map(|it| (secret, it)))
    {
        let secret = Secret::new(secret);
        // A counter in any two bytes, in either order.
        for (at, is_swapped) in (0..size - 1).flat_map(|at| [(at, false), (at, true)]) {
            let (mut loads, mut key) = ([0; KEYS], std::vec![0; size]);
            for count in 0..KEYS as u16 {
                let count = if is_swapped { count.swap_bytes() } else { count };
                key[at..][..2].copy_from_slice(&count.to_le_bytes());
                loads[Key::new(KeyWords::of(&key), &secret).quick as usize % KEYS] += 1;
            }
            // By chance a key has one other in its bucket.
            let others = loads.iter().map(|&load: &usize| load * load).sum::<usize>() - KEYS;
            assert!(others < KEYS * 5 / 4, "{size} bytes, at {at}: {others}");
        }
    }
}

#[test]
fn the_words_of_a_key_are_its_bytes_and_then_zeros() {
    let bytes: Vec<u8> = (1..=25).collect();
    for len in 1..=bytes.len() {
        let words = KeyWords::of(&bytes[..len]);
        let found: Vec<_> = (0..words.len()).flat_map(|at| words.get(at).to_le_bytes()).collect();
        assert_eq!(found, [&bytes[..len], &[0; 7][..len.next_multiple_of(8) - len]].concat());
    }
}

#[test]
fn even_equal_hashes_are_told_apart() {
    let mut model = Builder::new();
    model.max_branches = 60_000;
    model.check(|| {
        let (mut table, mut present) = (table(MapType::HASH, 64, &[]), BTreeMap::new());
        table.secret.strong_mask = 1 << 20;
        for step in 0..150u32 {
            let bytes = [(step.wrapping_mul(step).wrapping_mul(0x9e37_79b9) >> 26) as u8];
            let mut key = table.key(&bytes);
            key.quick = u64::from(bytes[0] % 3) << 62;
            let edit = Edit { search: table.trie.search(&key), key: &key, census: None };
            assert_eq!(edit.search.found.map(|found| found.id), present.get(&bytes).copied());
            if let Some(entry) = present.remove(&bytes) {
                assert_eq!(table.trie.remove(&edit), Ok(true));
                table.trie.entries.give_back(entry);
            } else {
                let entry = table.add_entry(&edit, &Update::by_host(&[0]));
                present.insert(bytes, entry.unwrap().unwrap());
                table.cells.retire(table.trie.search(&key).found.unwrap().value.payload());
            }
        }
    });
}
