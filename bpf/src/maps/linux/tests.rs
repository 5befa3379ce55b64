//! The trie and the queue under loom, which runs each test in every order that its threads' steps can take.

use std::cell::Cell;
use std::vec::Vec;

use loom::model::Builder;

use super::*;
use crate::maps::UpdateMode;
use crate::maps::testing::{in_use, quota, race};
use crate::maps::update::FREE;
use crate::model::MapType;

/// A trie in which the value of each prefix is its length.
fn trie(prefixes: &[(u8, u8)]) -> LpmTrie<'static> {
    let shape = PrefixShape::with(&MapDefinition::new(MapType::LPM_TRIE, 5, 1, 4), [1, 1], 2);
    let trie = LpmTrie::new(shape, false, &quota()).unwrap();
    prefixes.iter().for_each(|&(bits, len)| add(&trie, bits, len));
    trie
}

fn add(trie: &LpmTrie, bits: u8, len: u8) {
    trie.update(&[len, 0, 0, 0, bits], &Update::by_host(&[len])).unwrap();
}

fn longest(trie: &LpmTrie, bits: u8) -> Option<u8> {
    let mut value = [0];
    trie.read(&[8, 0, 0, 0, bits], &mut value).ok().map(|()| value[0])
}

fn prefixes(trie: &LpmTrie) -> Vec<(u8, u8)> {
    trie.keys().map(|key| (key[4], key[0])).collect()
}

#[test]
fn the_last_place_of_a_trie_is_not_refused_to_the_prefix_that_takes_it() {
    race(
        || trie(&[(0, 0), (0, 1), (0, 2)]),
        |trie| add(trie, 0x80, 1),
        |trie| add(trie, 0x80, 1),
        |(), (), trie| {
            let another = trie.update(&[3, 0, 0, 0, 0], &Update::by_host(&[3]));
            assert_eq!((prefixes(trie).len(), another), (4, Err(MapError::NoSpace)));
        },
    );
}

/// Whatever the order of two writers, a node is not reused while a reader from before its turn trusts it.
#[test]
fn a_retired_node_is_reused_only_when_readers_can_tell() {
    race(
        || retired::RetiredNodes::new(1, &quota()).unwrap(),
        |retired| retired.exchange(10),
        |retired| (retired.count(), retired.exchange(20)),
        |first, (before, second), retired| {
            assert!(first.is_some() != second.is_some() && retired.len() == 1);
            assert!(first.or(second) == Some(10) || !retired.are_intact(before));
        },
    );
}

#[test]
fn a_reader_does_not_start_again_for_each_change() {
    let mut model = Builder::new();
    model.max_branches = 60_000;
    model.check(|| {
        let shape = PrefixShape::of(&MapDefinition::new(MapType::LPM_TRIE, 5, 1, 4), 1);
        let (trie, looks) = (LpmTrie::new(shape, false, &quota()).unwrap(), Cell::new(0));
        let with_changes = |changes: u32| {
            looks.set(0);
            trie.snapshot(|_| {
                (0..changes * u32::from(looks.replace(looks.get() + 1) == 0))
                    .for_each(|_| add(&trie, 0, 1))
            });
            looks.get()
        };
        assert_eq!([with_changes(50), with_changes(60)], [1, 2]);
    });
}

#[test]
fn a_prefix_that_stays_is_found_while_others_come_and_go() {
    race(
        || trie(&[(0x80, 1), (0xc0, 3)]),
        |trie| {
            add(trie, 0xe0, 4);
            trie.delete(&[1, 0, 0, 0, 0x80], FREE)
        },
        |trie| longest(trie, 0xc1),
        |deleted, found, trie| {
            assert_eq!((deleted, found), (Ok(()), Some(3)));
            assert_eq!(
                (prefixes(trie), in_use(&trie.nodes) - trie.retired.len()),
                ([(0xc0, 3), (0xe0, 4)].into(), 3)
            );
        },
    );
}

#[test]
fn two_changes_to_a_trie_both_hold() {
    race(
        || trie(&[(0x80, 1), (0xc0, 3), (0xe0, 3)]),
        |trie| trie.delete(&[3, 0, 0, 0, 0xe0], FREE),
        |trie| add(trie, 0xd0, 4),
        |deleted, (), trie| {
            assert_eq!(
                (deleted, prefixes(trie)),
                (Ok(()), [(0x80, 1), (0xc0, 3), (0xd0, 4)].into())
            );
            assert_eq!(in_use(&trie.nodes) - trie.retired.len(), 3);
        },
    );
}

/// One with room for two values.
fn queue(kind: MapType, values: &[u8]) -> Queue<'static> {
    let queue =
        Queue::new(QueueShape::with(&MapDefinition::new(kind, 0, 1, 2), 2), &quota()).unwrap();
    values.iter().for_each(|&value| push(&queue, value));
    queue
}

fn push(queue: &Queue, value: u8) {
    queue.push(&Update { mode: UpdateMode::Replace, ..Update::by_host(&[value]) }).unwrap();
}

fn pop(queue: &Queue) -> Option<u8> {
    let mut value = [0];
    queue.pop(&mut |it| it.copy_to(&mut value)).ok().map(|()| value[0])
}

/// What is left, in the order in which it comes out. No cell is lost.
fn rest(queue: &Queue) -> Vec<u8> {
    let rest = core::iter::from_fn(|| pop(queue)).collect();
    assert_eq!(in_use(&queue.cells), 0);
    rest
}

#[test]
fn a_value_of_a_full_queue_is_popped_or_pushed_out_but_not_both() {
    race(
        || queue(MapType::QUEUE, &[1, 2]),
        |queue| push(queue, 3),
        pop,
        |(), popped, queue| {
            assert!(matches!((popped, &rest(queue)[..]), (Some(1), [2, 3]) | (Some(2), [3])));
        },
    );
}

#[test]
fn a_late_push_does_not_overwrite_the_place_of_a_later_one() {
    race(
        || queue(MapType::STACK, &[]),
        |stack| push(stack, 1),
        |stack| (pop(stack), push(stack, 2)).0,
        |(), popped, stack| {
            assert!(matches!((popped, &rest(stack)[..]), (Some(1), [2]) | (None, [1, 2] | [2, 1])));
        },
    );
}
