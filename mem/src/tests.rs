use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use allocator_api2::alloc::{AllocError, Allocator, Global};

use super::{Arena, Groups, Growable, HashIndex, Lists, Map, Memory, Shared, Vacant, Vec};

#[test]
fn vectors_that_grow_side_by_side_in_an_arena_keep_their_contents() {
    let mut arena = Arena::new(Memory::new(&Global));
    for _ in 0..3 {
        let (mut bytes, mut words) = (arena.vec::<u8>(), arena.vec::<u128>());
        for i in 0..5000u32 {
            bytes.push(i as u8).unwrap();
            words.push(i.into()).unwrap();
            assert_eq!(arena.slice(i as usize % 5, i).unwrap().len(), i as usize % 5);
        }
        assert!(bytes.iter().copied().eq((0..5000).map(|i| i as u8)));
        assert!(words.iter().copied().eq(0..5000));
        drop((bytes, words));
        arena.reset();
    }
}

#[test]
fn a_vector_drops_each_element_once() {
    let shared = std::rc::Rc::new(());
    let mut vec = Vec::new(Memory::new(&Global));
    vec.extend((0..100).map(|i| (i, shared.clone()))).unwrap();
    vec.retain(|(i, _)| *i % 2 == 0);
    assert_eq!((vec.remove(1).0, vec.swap_remove(0).0, vec[0].0), (2, 0, 98));
    vec.shrink(0).unwrap();
    assert_eq!(std::rc::Rc::strong_count(&shared), 49);
    drop(vec);
    assert_eq!(std::rc::Rc::strong_count(&shared), 1);
}

#[test]
fn impossible_sizes_are_errors() {
    let arena = Arena::new(Memory::new(&Global));
    assert!(arena.slice(usize::MAX / 2, 0u64).is_err());
    assert!(arena.vec::<u64>().reserve(usize::MAX).is_err());
}

#[test]
fn a_bit_set_lists_its_members_in_order() {
    let arena = Arena::new(Memory::new(&Global));
    let mut set = arena.bits::<u32>(200).unwrap();
    assert!([199, 0, 64, 63].into_iter().all(|id| set.insert(id)));
    assert!(!set.insert(64) && set.remove(0) && !set.contains(1000));
    assert!(set.iter().eq([63, 64, 199]));
}

#[test]
fn a_map_finds_its_entries_after_growing_and_lists_them_in_order() {
    let mut map = Map::new(Memory::new(&Global));
    assert!((0..1000u32).all(|i| map.insert(i * 7919, i) == Ok(None)));
    assert_eq!(map.insert(7919, 1), Ok(Some(1)));
    assert_eq!(map.get_or_insert(0, 5), Ok(&mut 0));
    assert!((0..1000).all(|i| map.get(&(i * 7919)) == Some(&i)) && map.get(&1).is_none());
    assert!(map.iter().map(|(_, &value)| value).eq(0..1000));
}

#[test]
fn keys_that_all_collide_cost_a_logarithm_of_comparisons_each() {
    const COUNT: u32 = 1 << 12;
    let ascending: std::vec::Vec<u32> = (0..COUNT).collect();
    let (mut descending, mut shuffled) = (ascending.clone(), ascending.clone());
    descending.reverse();
    fastrand::Rng::with_seed(0).shuffle(&mut shuffled);
    for keys in [ascending, descending, shuffled] {
        let comparisons = Cell::new(0);
        let compare = |key: u32, at: u32| {
            comparisons.set(comparisons.get() + 1);
            key.cmp(&keys[at as usize])
        };
        let mut index = HashIndex::new(Memory::new(&Global));
        for (at, &key) in (0..).zip(&keys) {
            assert_eq!(index.find(7, |other| compare(key, other)), None);
            index.insert(7, at, &|a, b| compare(keys[a as usize], b)).unwrap();
        }
        let copy = index.try_clone().unwrap();
        for (at, &key) in (0..).zip(&keys) {
            assert_eq!(copy.find(7, |other| compare(key, other)), Some(at));
        }
        assert!(comparisons.get() < 12 * COUNT * COUNT.ilog2(), "{}", comparisons.get());
    }
}

#[test]
#[allow(unsafe_code)]
fn a_map_that_is_reserved_for_any_keys_needs_no_more_memory() {
    /// Its hash has only the first number.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct Key(u32, u32);
    impl core::hash::Hash for Key {
        fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
            self.0.hash(state);
        }
    }

    /// It refuses all requests once it is closed.
    struct Closing(AtomicBool);
    // SAFETY: every block comes from `Global` and goes back to it.
    unsafe impl Allocator for Closing {
        fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
            if self.0.load(Relaxed) { Err(AllocError) } else { Global.allocate(layout) }
        }

        unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
            // SAFETY: the caller's promises are passed on.
            unsafe { Global.deallocate(block, layout) }
        }
    }

    let allocator = Closing(AtomicBool::new(false));
    let mut map = Map::new(Memory::new(&allocator));
    map.reserve_for_any(300).unwrap();
    allocator.0.store(true, Relaxed);
    for (keys, hashes) in [(1, 1), (300, 1), (300, 300), (300, 3), (300, 300)] {
        assert!((0..keys).all(|it| map.insert(Key(it % hashes, it), ()) == Ok(None)));
        map.clear_in_place();
    }
}

#[test]
fn a_shared_allocator_lives_as_long_as_a_vector_in_it() {
    let shared = Shared::new(Global, Memory::new(&Global)).unwrap();
    let mut vec = Growable::new(shared.clone());
    drop(shared);
    vec.extend(0..1000u32).unwrap();
    assert!(vec.iter().copied().eq(0..1000));
}

#[test]
fn a_vacancy_drops_a_value_only_if_it_was_filled() {
    let (memory, counted) = (Memory::new(&Global), std::sync::Arc::new(()));
    drop(Vacant::<std::sync::Arc<()>>::new(memory).unwrap());
    let shared = Shared::from(Vacant::new(memory).unwrap().fill(counted.clone()));
    drop(shared.clone());
    assert_eq!(std::sync::Arc::strong_count(&counted), 2);
    drop(shared);
    assert_eq!(std::sync::Arc::strong_count(&counted), 1);
}

#[test]
fn groups_keep_the_order_given_and_lists_reverse_it() {
    let arena = Arena::new(Memory::new(&Global));
    let pairs = [(2u32, 'a'), (0, 'b'), (2, 'c')];
    let groups = Groups::from_pairs(4, &pairs, &arena).unwrap();
    let mut lists = Lists::new(&arena, 4, 0).unwrap();
    pairs.iter().for_each(|&(key, value)| lists.push(key, value).unwrap());
    for (key, expected) in (0u32..).zip(["b", "", "ac", ""]) {
        assert!(groups[key].iter().copied().eq(expected.chars()));
        assert!(lists.of(key).eq(expected.chars().rev()));
    }
}
