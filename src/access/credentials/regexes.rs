//! A list of regular expressions, of which a check runs only those whose literal text is in the topic.
//!
//! `a/[^/]+/b` can match only a topic that contains `a/` and `/b`. One pass over the topic finds the
//! literals that it contains, and a trie of sets of literals leads to the expressions that need no
//! others. A `RegexSet` would not do: each new state of its automaton takes time for every expression.

use crate::access::steps;
use ahash::AHashMap;
use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex::Regex;
use regex_syntax::hir::{Hir, HirKind};
use smallvec::{SmallVec, smallvec};

/// Bounds the sets of literals that several alternations in one expression multiply to.
const COMBINATIONS_MAX: usize = 64;

pub struct Regexes {
    all: Vec<Regex>,
    /// `None` if there is nothing to choose from, or if the literals are too long for an automaton.
    index: Option<Box<LiteralIndex>>,
}

struct LiteralIndex {
    /// A literal's id is its pattern's index here.
    literals: AhoCorasick,
    /// The first node is the root. The ids along a path ascend.
    nodes: Vec<Node>,
}

#[derive(Default)]
struct Node {
    /// The index of each child, by literal id.
    children: AHashMap<usize, usize>,
    /// The expressions that may match a topic with all the literals on the path to here.
    regexes: Vec<usize>,
}

impl Regexes {
    pub fn new(all: Vec<Regex>) -> Self {
        let index = if all.len() > 1 { LiteralIndex::new(&all).map(Box::new) } else { None };
        Self { all, index }
    }

    pub fn any_matches(&self, text: &str) -> bool {
        let matches = |regex: &Regex| {
            steps::count();
            regex.is_match(text)
        };
        match &self.index {
            Some(index) => index.candidates(text).iter().any(|&at| matches(&self.all[at])),
            None => self.all.iter().any(matches),
        }
    }
}

impl LiteralIndex {
    fn new(regexes: &[Regex]) -> Option<Self> {
        let mut ids = AHashMap::new();
        let mut literals = Vec::new();
        let mut nodes = vec![Node::default()];
        for (index, regex) in regexes.iter().enumerate() {
            let syntax = regex_syntax::parse(regex.as_str()).ok()?;
            for set in required_literals(&syntax) {
                let id_of = |literal: &[u8]| {
                    *ids.entry(literal.to_vec()).or_insert_with(|| {
                        literals.push(literal.to_vec());
                        literals.len() - 1
                    })
                };
                let mut path: Vec<_> = set.into_iter().map(id_of).collect();
                path.sort_unstable();
                path.dedup();
                let mut at = 0;
                for id in path {
                    let new = nodes.len();
                    at = *nodes[at].children.entry(id).or_insert(new);
                    if at == new {
                        nodes.push(Node::default());
                    }
                }
                nodes[at].regexes.push(index);
            }
        }
        // The smallest kind of automaton, since each credential has its own.
        let kind = Some(AhoCorasickKind::ContiguousNFA);
        let literals = AhoCorasick::builder().kind(kind).prefilter(false).build(literals).ok()?;
        Some(Self { literals, nodes })
    }

    /// Returns the indexes of the expressions that may match, each once.
    fn candidates(&self, text: &str) -> SmallVec<[usize; 8]> {
        let mut present = SmallVec::<[usize; 16]>::new();
        for found in self.literals.find_overlapping_iter(text) {
            let id = found.pattern().as_usize();
            if let Err(position) = present.binary_search(&id) {
                present.insert(position, id);
            }
        }
        let mut candidates = SmallVec::new();
        let mut pending: SmallVec<[usize; 8]> = smallvec![0];
        while let Some(at) = pending.pop() {
            steps::count();
            let Node { children, regexes } = &self.nodes[at];
            candidates.extend_from_slice(regexes);
            // A long topic may contain every literal, so this goes through the shorter of the two.
            if present.len() <= children.len() {
                pending.extend(present.iter().filter_map(|id| children.get(id).copied()));
            } else {
                let reached = children.iter().filter(|(id, _)| present.binary_search(id).is_ok());
                pending.extend(reached.map(|(_, &child)| child));
            }
        }
        candidates.sort_unstable();
        candidates.dedup();
        candidates
    }
}

/// Returns sets of literals. A text that matches contains all the literals of at least one set.
fn required_literals(syntax: &Hir) -> Vec<Vec<&[u8]>> {
    let nothing = vec![Vec::new()];
    match syntax.kind() {
        HirKind::Literal(literal) => vec![vec![&*literal.0]],
        HirKind::Capture(group) => required_literals(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => required_literals(&repeated.sub),
        HirKind::Alternation(branches) => branches.iter().flat_map(required_literals).collect(),
        HirKind::Concat(parts) => parts.iter().map(required_literals).fold(nothing, combine),
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) | HirKind::Repetition(_) => nothing,
    }
}

/// Returns the sets for a text that must satisfy both. If those are too many, it keeps to one side.
fn combine<'a>(left: Vec<Vec<&'a [u8]>>, right: Vec<Vec<&'a [u8]>>) -> Vec<Vec<&'a [u8]>> {
    if left.len() * right.len() > COMBINATIONS_MAX.max(left.len()).max(right.len()) {
        return if left.len() >= right.len() { left } else { right };
    }
    let mut sets = Vec::new();
    for mut set in left {
        let Some((last, others)) = right.split_last() else { break };
        sets.extend(others.iter().map(|other| [set.as_slice(), other.as_slice()].concat()));
        set.extend(last);
        sets.push(set);
    }
    sets
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;

    fn whole(text: &str) -> Regex {
        Regex::new(&format!(r"\A(?:{text})\z")).unwrap()
    }

    fn random_regex(rng: &mut Rng, depth: u32) -> String {
        let atoms = ["a", "b", "ab", "/", "é", "", "[ab]", "[a/]*", "(?i:a)", "(?-u:\\b)"];
        if depth == 0 {
            return rng.choice(atoms).unwrap().into();
        }
        let [left, right] = [(); 2].map(|()| random_regex(rng, depth - 1));
        match rng.usize(..5) {
            0 | 1 => format!("({left}|{right})"),
            2 => format!("(?:{left}){}", rng.choice(["?", "*", "+", "{2}", "{0}"]).unwrap()),
            _ => left + &right,
        }
    }

    #[test]
    fn decides_as_the_expressions_do_one_by_one() {
        for seed in 0..200 {
            let rng = &mut Rng::with_seed(seed);
            let all: Vec<_> = (0..rng.usize(..6)).map(|_| whole(&random_regex(rng, 3))).collect();
            let regexes = Regexes::new(all.clone());
            for _ in 0..100 {
                let letters = ['a', 'a', 'b', '/', 'é', 'A'];
                let text: String =
                    (0..rng.usize(..5)).filter_map(|_| rng.choice(letters)).collect();
                let expected = all.iter().any(|regex| regex.is_match(&text));
                assert_eq!(regexes.any_matches(&text), expected, "seed {seed}: {text:?} {all:?}");
            }
        }
    }

    #[test]
    fn alternations_do_not_multiply_without_bound() {
        let regexes = Regexes::new(vec![whole(&"(ab|cd)/".repeat(40)), whole("x")]);
        assert!(regexes.any_matches(&"cd/ab/".repeat(20)) && !regexes.any_matches("ab/"));
    }

    #[test]
    fn expressions_that_lack_their_text_are_not_run() {
        let shapes = [
            ("d/N/[a-z]*", "d/N/x"),
            ("[a-z]*/N", "x/N"),
            ("[a-z]+/N/[a-z]+", "x/N/x"),
            ("(up|down)/(N-a|b-N)", "down/b-N"),
        ];
        for (shape, topic) in shapes {
            let [few, many] = [100, 1000].map(|count| {
                let all = (0..count).map(|n| whole(&shape.replace('N', &format!("{n:04}"))));
                let regexes = Regexes::new(all.collect());
                let matches = |n| regexes.any_matches(&topic.replace('N', n));
                steps::taken_by(|| assert!(matches("0077") && !matches("9999")))
            });
            assert!(few == many && many <= 12, "{shape}: {few} and {many} steps");
        }
    }
}
