use super::*;
use fastrand::Rng;
use std::collections::BTreeMap;
use std::thread;

fn resolve(interest: &Interest, shard: ShardId, topic: &str) -> Route {
    let topic = TopicName::trusted(topic.as_bytes());
    let mut route = Route::default();
    interest.resolve(shard, topic, interest.hash(topic.as_bytes()), &mut route);
    route
}

fn subscribe(interest: &Interest, shard: ShardId, filter: &str, slot: usize) {
    let key = SubscribersKey::new(slot, false);
    interest.set_subscribers(shard, &filter.into(), key, false, RoughCount::of(1));
}

fn random_topic(rng: &mut Rng) -> Vec<&'static str> {
    let level = |rng: &mut Rng| ["a", "a", "a", "a", "a", "a", "", "$b"][rng.usize(..8)];
    (0..rng.usize(1..10)).map(|_| level(rng)).collect()
}

#[test]
fn a_route_has_each_matching_filter_once_whatever_its_partition() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let interest = Interest::new(1);
        let mut model = BTreeMap::new();
        for slot in 0..400 {
            let mut levels = random_topic(&mut rng);
            for level in &mut levels {
                *level = if rng.u8(..8) == 0 { "+" } else { level };
            }
            levels.extend(rng.bool().then_some("#"));
            let filter = levels.join("/");
            if !filter.is_empty() {
                subscribe(&interest, 0, &filter, slot);
                model.insert(filter, SubscribersKey::new(slot, false));
            }
            while !model.is_empty() && rng.u64(..40) < seed {
                let gone = model.keys().nth(rng.usize(..model.len())).unwrap().clone();
                assert_eq!(
                    interest.subscribers(0, TopicFilter::trusted(&gone)),
                    model.remove(&gone)
                );
                interest.remove_subscribers(0, &gone);
                interest.shrink();
            }
            let topic = random_topic(&mut rng).join("/");
            let Ok(name) = TopicName::new(topic.as_bytes()) else { continue };
            let matching = model.iter().filter(|(it, _)| TopicFilter::trusted(it).matches(name));
            let mut expected: Vec<_> = matching.map(|(_, &key)| key).collect();
            let mut found = resolve(&interest, 0, &topic).local.to_vec();
            expected.sort_unstable();
            found.sort_unstable();
            assert_eq!(found, expected, "seed {seed}, topic {topic}");
        }
    }
}

#[test]
fn a_shard_that_subscribes_to_one_filter_before_it_leaves_another_is_never_missed() {
    let filters = ["a/b/c/+", "a/b/+/d", "a/#", "#", "a/b/c/d"];
    let interest = Interest::new(3);
    subscribe(&interest, 0, filters[0], 0);
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for shard in [1, 2] {
            let interest = &interest;
            let is_done = &is_done;
            scope.spawn(move || {
                while !is_done.load(Acquire) {
                    assert_eq!(resolve(interest, shard, "a/b/c/d").remote[..], [0]);
                }
            });
        }
        for step in 0..20_000 {
            subscribe(&interest, 0, filters[(step + 1) % filters.len()], 0);
            interest.remove_subscribers(0, filters[step % filters.len()]);
        }
        is_done.store(true, Release);
    });
}

#[test]
fn a_change_locks_few_of_the_other_filters() {
    for last_level in ["state", "#"] {
        let interest = Interest::new(1);
        let filter = |device: usize| format!("v1/devices/{device}/{last_level}");
        let partition = |device| interest.index.partition(TopicFilter::trusted(&filter(device)));
        let neighbours = (1..2000).filter(|&device| std::ptr::eq(partition(device), partition(0)));
        assert!(neighbours.count() < 250);
    }
}
