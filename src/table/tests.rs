//! Compares each table with a usual one, while it grows past several pages and shrinks again.

use super::*;
use fastrand::Rng;
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};

/// Returns seeded steps, each of which says whether to add. The table swells and empties, twice.
fn tides(seed: u64, steps: usize) -> impl Iterator<Item = bool> {
    let mut rng = Rng::with_seed(seed);
    (0..4 * steps).map(move |step| rng.u8(..10) < [9, 0, 8, 1][step / steps])
}

#[test]
fn a_split_map_agrees_with_a_hash_map() {
    for seed in 0..3 {
        let mut rng = Rng::with_seed(seed + 100);
        let mut map = SplitMap::default();
        let mut model = HashMap::new();
        for (step, adds) in tides(seed, 40_000).enumerate() {
            let key = rng.u32(..12_000);
            if !adds {
                assert_eq!(map.remove(&key), model.remove(&key), "seed {seed}");
            } else if rng.bool() {
                assert_eq!(map.insert(key, step), model.insert(key, step), "seed {seed}");
            } else {
                let value = map.get_or_insert_with(key, || step);
                assert_eq!(value, model.entry(key).or_insert(step), "seed {seed}");
            }
            let other = rng.u32(..12_000);
            assert_eq!((map.len(), map.get(&other)), (model.len(), model.get(&other)));
            if step % 5000 == 0 {
                map.shrink();
                assert!(!map.can_shrink());
                assert_eq!(model, map.iter().map(|(&key, &value)| (key, value)).collect());
            }
        }
    }
}

#[test]
fn no_call_rehashes_more_than_a_few_thousand_of_200_000_entries() {
    let hasher = ahash::RandomState::with_seeds(1, 2, 3, 4);
    let rehashed = Cell::new(0);
    let rehash = |entry: &u32| {
        rehashed.set(rehashed.get() + 1);
        hasher.hash_one(entry)
    };
    let mut table = SplitTable::default();
    // Segments fill at about the same time, so this also counts for as many calls as a turn makes.
    for first in (0..600_000).step_by(1000) {
        for entry in first..first + 1000 {
            if entry < 400_000 {
                table.insert_unique(hasher.hash_one(entry), entry, rehash);
            }
            if let Some(old) = entry.checked_sub(200_000) {
                assert_eq!(table.remove(hasher.hash_one(old), |&it| it == old, rehash), Some(old));
            }
        }
        assert!(rehashed.get() < 25_000, "{} entries at {first}", rehashed.get());
        rehashed.set(0);
    }
    assert!(table.is_empty());
}

#[test]
fn a_paged_slab_keeps_its_keys_and_frees_its_pages() {
    for seed in 0..3 {
        let mut rng = Rng::with_seed(seed + 100);
        let mut slab = PagedSlab::default();
        let mut model = BTreeMap::new();
        let mut keys = Vec::new();
        for (step, adds) in tides(seed, 3 * PAGE_SLOTS).enumerate() {
            if adds {
                let key = slab.insert(step);
                assert!(key / PAGE_SLOTS <= keys.len() / PAGE_SLOTS && key < slab.key_limit());
                assert_eq!(model.insert(key, step), None, "seed {seed}");
                keys.push(key);
            } else if !keys.is_empty() {
                let key = keys.swap_remove(rng.usize(..keys.len()));
                assert_eq!(Some(slab.remove(key)), model.remove(&key), "seed {seed}");
            }
            let other = rng.usize(..4 * PAGE_SLOTS);
            assert_eq!((slab.len(), slab.get(other)), (model.len(), model.get(&other)));
            if step % 5000 == 0 {
                slab.shrink();
                assert!(slab.iter().eq(model.iter().map(|(&key, value)| (key, value))));
            }
        }
        for key in keys {
            slab.remove(key);
        }
        while slab.shrink() {}
        assert!(!is_sparse(0, slab.key_limit()), "seed {seed}");
    }
}

#[test]
fn a_paged_slab_frees_and_refills_the_pages_below_a_survivor() {
    let mut slab = PagedSlab::default();
    for key in 0..=3 * PAGE_SLOTS {
        assert_eq!(slab.insert(key), key);
    }
    for key in 0..3 * PAGE_SLOTS {
        slab.remove(key);
    }
    assert_eq!([(); 3].map(|()| slab.shrink()), [true, true, false]);
    for key in (0..3 * PAGE_SLOTS).chain([3 * PAGE_SLOTS + 1]) {
        assert_eq!(slab.insert(key), key);
    }
    assert!(slab.iter().all(|(key, &value)| key == value));
}

#[test]
fn a_paged_vec_is_extended_at_once_and_trimmed_in_steps() {
    let mut list = PagedVec::default();
    *list.get_or_extend(1500) = 1;
    assert_eq!(*list.get_or_extend(100_000), 0);
    list.trim(|&item| item == 0);
    assert_eq!(list.len(), 100_001 - 4 * PAGE_SLOTS);
    list.trim(|&item| item == 0);
    assert_eq!((list.len(), list.get(1500), list.get(1501)), (1501, Some(&1), None));
    list.trim(|_| true);
    assert!(list.is_empty());
}

#[test]
fn a_linked_map_agrees_with_one_from_hashlink() {
    for (seed, keys) in [(0, 2), (1, 5), (2, 100), (3, 50_000)] {
        let mut rng = Rng::with_seed(seed + 100);
        let mut map = LinkedMap::<u32, usize>::default();
        let mut model = hashlink::LinkedHashMap::new();
        for (step, adds) in tides(seed, 20_000).enumerate() {
            let key = rng.u32(..keys);
            if adds {
                let (value, is_new) = map.move_to_back(&key);
                let old = std::mem::replace(value, step);
                assert_eq!((!is_new).then_some(old), model.insert(key, step), "seed {seed}");
            } else if rng.u8(..8) == 0 {
                map.rotate();
                let front = model.pop_front();
                model.extend(front);
            } else {
                assert_eq!(map.pop_front(), model.pop_front(), "seed {seed}");
            }
            assert_eq!((map.len(), map.get(&key)), (model.len(), model.get(&key)));
            assert_eq!(map.front(), model.front().map(|(_, value)| value), "seed {seed}");
        }
    }
}
