//! The topic filters that a credential or a login service allows.
//!
//! A million clients may each have their own, so the set takes no more memory than a list. It is
//! sorted, and searched like a tree: the filters that share their first levels are adjacent.

use super::steps;
use smallvec::{SmallVec, smallvec};

pub struct FilterSet(Box<[Box<str>]>);

impl FilterSet {
    /// The filters must be valid, and without `$share/NAME/`.
    pub fn new(filters: Vec<String>) -> Self {
        let mut filters: Box<[_]> = filters.into_iter().map(String::into_boxed_str).collect();
        filters.sort_unstable();
        Self(filters)
    }

    /// Returns whether one of the filters matches every topic that `filter` matches. A topic is a
    /// filter that matches only itself.
    pub fn covers(&self, filter: &str) -> bool {
        // Filters whose first `offset` bytes have matched, and the levels that are left.
        let mut pending: SmallVec<[_; 8]> = smallvec![(&*self.0, 0, Some(filter))];
        while let Some((filters, offset, rest)) = pending.pop() {
            steps::count();
            let wildcards_match = offset > 0 || !filter.starts_with('$'); // [MQTT-4.7.2-1]
            if wildcards_match && !continuing(filters, offset, "#").is_empty() {
                return true;
            }
            let Some(rest) = rest else { continue };
            let (level, after) = rest.split_once('/').map_or((rest, None), |(a, b)| (a, Some(b)));
            if level == "#" {
                continue;
            }
            let plus = (wildcards_match && level != "+").then_some("+");
            for wanted in plus.into_iter().chain([level]) {
                let found = continuing(filters, offset, wanted);
                let end = offset + wanted.len();
                if after.is_none() && found.first().is_some_and(|first| first.len() == end) {
                    return true;
                }
                let deeper = continuing(found, end, "/");
                if !deeper.is_empty() {
                    pending.push((deeper, end + 1, after));
                }
            }
        }
        false
    }
}

/// Returns the filters that have `text` at `offset`. All must be equal up to there.
fn continuing<'a>(filters: &'a [Box<str>], offset: usize, text: &str) -> &'a [Box<str>] {
    let from = &filters[filters.partition_point(|filter| &filter[offset..] < text)..];
    &from[..from.partition_point(|filter| filter[offset..].starts_with(text))]
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::topic::{TopicFilter, TopicName};
    use fastrand::Rng;

    /// Returns up to four of these levels, and sometimes a last `#`.
    pub fn random_filter(rng: &mut Rng, levels: &[&str]) -> String {
        let mut all: Vec<_> = (0..rng.usize(..4)).map(|_| *rng.choice(levels).unwrap()).collect();
        all.push(if rng.usize(..4) == 0 { "#" } else { rng.choice(levels).unwrap() });
        all.join("/")
    }

    fn covers(rule: &str, filter: &str) -> bool {
        if filter.starts_with('$') && rule.starts_with(['+', '#']) {
            return false;
        }
        let mut levels = filter.split('/');
        for allowed in rule.split('/') {
            match (allowed, levels.next()) {
                ("#", _) => return true,
                (_, None | Some("#")) => return false,
                (_, Some(level)) if allowed == "+" || allowed == level => {}
                _ => return false,
            }
        }
        levels.next().is_none()
    }

    #[test]
    fn decides_as_the_filters_do_one_by_one() {
        // `a!` sorts between `a` and `a/`, and `ab` after both.
        let levels = ["a", "a!", "ab", "é", "", "$s", "+", "+"];
        for seed in 0..1000 {
            let rng = &mut Rng::with_seed(seed);
            let rules: Vec<_> = (0..rng.usize(..20)).map(|_| random_filter(rng, &levels)).collect();
            let set = FilterSet::new(rules.clone());
            for _ in 0..50 {
                let filter = random_filter(rng, &levels);
                let found = set.covers(&filter);
                let expected = rules.iter().any(|rule| covers(rule, &filter));
                assert_eq!(found, expected, "seed {seed}: {filter:?} in {rules:?}");
                if !filter.contains(['+', '#']) {
                    let topic = TopicName::trusted(filter.as_bytes());
                    let expected = rules.iter().any(|it| TopicFilter::trusted(it).matches(topic));
                    assert_eq!(found, expected, "seed {seed}: {filter:?} in {rules:?}");
                }
            }
        }
    }

    #[test]
    fn filters_that_do_not_match_are_not_visited() {
        for shape in ["N/#", "a/N", "+/N/+", "a/+/b-N/#"] {
            let [few, many] = [100, 10_000].map(|count| {
                let filters = (0..count).map(|n| shape.replace('N', &n.to_string()));
                let set = FilterSet::new(filters.collect());
                let topic = |n| shape.replace('N', n).replace(['+', '#'], "x");
                steps::taken_by(|| assert!(set.covers(&topic("77")) && !set.covers(&topic("7x"))))
            });
            assert!(few == many && many <= 12, "{shape}: {few} and {many} steps");
        }
    }

    #[test]
    fn the_deepest_filter_does_not_overflow_the_stack() {
        let set = FilterSet::new(vec![["+"; 32_000].join("/")]);
        assert!(set.covers(&["a"; 32_000].join("/")));
    }
}
