//! Topics and filters against the rules of the standard, written out plainly.

use batonmq::internals::{
    FilterMap, MessageRef, QoS, Retained, RetainedMessage, Scan, TopicFilter, TopicName,
};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use std::collections::BTreeSet;
use std::sync::Arc;

/// Few, so that much matches; and with bytes on both sides of `/` and of `$`, which the retained
/// index has to step over.
const LEVELS: [&str; 8] = ["a", "a", "b", "", "a.", "a0", "$a", " "];

fn topic() -> impl Strategy<Value = String> {
    vec(select(&LEVELS[..]), 1..5)
        .prop_map(|levels| levels.join("/"))
        .prop_filter("empty", |t| !t.is_empty())
}

fn filter() -> impl Strategy<Value = String> {
    let level = prop_oneof![2 => select(&LEVELS[..]), 1 => Just("+")];
    let join = |(levels, last): (Vec<&str>, Option<&str>)| {
        [&levels[..], last.as_slice()].concat().join("/")
    };
    (vec(level, 0..4), prop::option::of(Just("#")))
        .prop_map(join)
        .prop_filter("empty", |f| !f.is_empty())
}

fn naive_match(filter: &str, topic: &str) -> bool {
    fn levels_match(filter: &[&str], topic: &[&str]) -> bool {
        match (filter, topic) {
            (["#"], _) | ([], []) => true,
            ([wanted, filter @ ..], [level, topic @ ..]) => {
                (*wanted == "+" || wanted == level) && levels_match(filter, topic)
            }
            _ => false,
        }
    }
    let hidden = topic.starts_with('$') && filter.starts_with(['+', '#']);
    let [filter, topic] = [filter, topic].map(|text| text.split('/').collect::<Vec<_>>());
    !hidden && levels_match(&filter, &topic)
}

/// Every topic that could match both, made of the levels that the two name.
fn witnesses(a: &str, b: &str) -> Vec<String> {
    let mut a = a.split('/');
    let mut b = b.split('/');
    let mut levels = Vec::new();
    let mut next = || {
        let named = [a.next(), b.next()].into_iter().flatten().find(|l| !["+", "#"].contains(l));
        levels.push(named.unwrap_or("x"));
        levels.join("/")
    };
    (0..5).map(|_| next()).collect()
}

fn name(text: &str) -> TopicName<'_> {
    TopicName::new(text.as_bytes()).unwrap()
}

fn parse(text: &str) -> TopicFilter<'_> {
    TopicFilter::new(text).unwrap()
}

#[track_caller]
fn assert_same(map: &FilterMap<String>, filters: &BTreeSet<String>, topics: &[String]) {
    for topic in topics {
        let mut found = Vec::new();
        map.matches(name(topic), |filter| found.push(filter));
        found.sort();
        let expected: Vec<_> = filters.iter().filter(|filter| naive_match(filter, topic)).collect();
        assert_eq!(found, expected, "{topic:?}");
    }
    for filter in filters.iter() {
        assert_eq!(map.get(parse(filter)), Some(filter));
    }
    assert_eq!(map.is_empty(), filters.is_empty());
}

#[test]
fn any_byte_at_any_place_of_a_long_topic_is_judged_alone() {
    for length in 1..=25 {
        for (at, byte) in (0..length).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte))) {
            let mut topic = vec![b','; length];
            topic[at] = byte;
            let is_valid = byte.is_ascii() && !b"\0+#".contains(&byte);
            assert_eq!(TopicName::new(&topic).is_ok(), is_valid, "{topic:?}");
        }
    }
}

#[test]
fn names_and_filters_end_at_65535_bytes() {
    for (length, is_valid) in [(65_535, true), (65_536, false)] {
        let text = "x".repeat(length);
        assert_eq!(TopicName::new(text.as_bytes()).is_ok(), is_valid);
        assert_eq!(TopicFilter::new(&text).is_ok(), is_valid);
    }
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn topic_name_is_valid_exactly_where_the_rules_say(
        pieces in vec(prop_oneof![
            20 => "[a-z/ *,$é😀]".prop_map(String::into_bytes),
            1 => super::bytes(2),
        ], 0..24),
        limit in 1..6usize,
    ) {
        let bytes = pieces.concat();
        let is_valid = |text: &&str| !text.is_empty() && !text.contains(['\0', '+', '#']);
        let text = str::from_utf8(&bytes).ok().filter(is_valid);
        let deeper = TopicName::new(&bytes).ok().map(|topic| topic.is_deeper_than(limit));
        assert_eq!(deeper, text.map(|text| text.split('/').count() > limit));
    }

    #[test]
    fn filter_is_valid_exactly_where_the_rules_say(text in r"(\$share/)?[a/+#]{0,6}\x00?") {
        let is_name = |name: &str| !name.is_empty() && !name.contains(['+', '#']);
        let pattern = match text.strip_prefix("$share/") {
            Some(rest) => rest.split_once('/').filter(|(name, _)| is_name(name)).map(|(_, p)| p),
            None => Some(&*text),
        };
        let is_valid = |pattern: &&str| {
            let mut levels = pattern.strip_suffix("/#").unwrap_or(pattern).split('/');
            let is_level = |level: &str| level == "+" || !level.contains(['+', '#', '\0']);
            *pattern == "#" || (!pattern.is_empty() && levels.all(is_level))
        };
        assert_eq!(TopicFilter::new(&text).ok().map(|f| f.pattern()), pattern.filter(is_valid));
    }

    #[test]
    fn filter_matches_as_the_naive_matcher_does(filter in filter(), topics in vec(topic(), 30)) {
        for text in [format!("$share/g/{filter}"), filter.clone()] {
            for topic in &topics {
                let expected = naive_match(&filter, topic);
                assert_eq!(parse(&text).matches(name(topic)), expected, "{topic:?}");
            }
        }
    }

    #[test]
    fn filters_overlap_where_a_topic_matches_both(a in filter(), others in vec(filter(), 20)) {
        for b in &others {
            let is_shared = |topic: &String| naive_match(&a, topic) && naive_match(b, topic);
            let overlaps = witnesses(&a, b).iter().any(is_shared);
            let may = parse(&a).may_overlap(parse(b));
            let has_dollar = a.starts_with('$') || b.starts_with('$');
            assert!(may == overlaps || (may && has_dollar), "{a:?} and {b:?}");
        }
    }

    #[test]
    fn map_finds_each_matching_filter_once_and_ends_empty(
        steps in vec((filter(), any::<Index>(), 0..5), 1..40),
        topics in vec(topic(), 6),
    ) {
        let mut map = FilterMap::<String>::default();
        let mut filters = BTreeSet::<String>::new();
        for (filter, index, action) in steps {
            if action > 1 {
                let shared = if action == 2 { "$share/g/" } else { "" };
                *map.entry(&Arc::from(format!("{shared}{filter}"))) = filter.clone();
                filters.insert(filter);
            } else {
                // One that is there, or one that may not be.
                let present = filters.iter().nth(index.index(filters.len().max(1))).cloned();
                let filter = present.filter(|_| action == 0).unwrap_or(filter);
                map.remove(parse(&filter));
                filters.remove(&filter);
                assert_eq!(map.get(parse(&filter)), None);
                if index.index(2) == 0 {
                    map.shrink();
                }
            }
            assert_same(&map, &filters, &topics);
        }
        while let Some(filter) = filters.pop_first() {
            map.remove(parse(&filter));
            assert_same(&map, &filters, &topics);
        }
    }

    #[test]
    fn scan_finds_every_matching_retained_topic_in_order(
        topics in btree_set(topic(), 0..60),
        filters in vec(filter(), 10),
    ) {
        let mut retained = Retained::default();
        for topic in &topics {
            let message = MessageRef::new(name(topic), topic.as_bytes(), QoS::AtMostOnce);
            retained.put(RetainedMessage::new(message.to_message()));
        }
        for filter in &filters {
            let mut from = Vec::new();
            let mut found = Vec::new();
            for step in 0.. {
                assert!(step <= topics.len(), "the scan for {filter:?} looked at a topic twice");
                match retained.scan(parse(filter), &mut from) {
                    Scan::Found(kept) => found.push(kept.message.topic()),
                    Scan::Missed => {}
                    Scan::Finished => break,
                }
            }
            let expected = topics.iter().filter(|topic| naive_match(filter, topic));
            assert_eq!(found, expected.map(|topic| name(topic)).collect::<Vec<_>>(), "{filter:?}");
        }
        for topic in topics.iter() {
            retained.remove(name(topic));
        }
        assert!(retained.is_empty() && retained.bytes() == 0);
    }
}
