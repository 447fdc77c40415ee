//! The levels with `%c` or `%u` that follow one node of the tree, as a radix trie.
//!
//! A placeholder is one symbol of the trie. A search follows it where the topic continues with the
//! client's name, so all clients share the trie, and a search leaves a branch at its first mismatch.

use crate::access::steps;
use smallvec::{SmallVec, smallvec};
use std::mem;

/// The symbols for `%c` and `%u`. UTF-8 has neither byte.
const CLIENT_ID: u8 = 0xfe;
const USER: u8 = 0xff;

/// What the placeholders stand for. `None` matches nothing.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub client_id: Option<&'a str>,
    pub user: Option<&'a str>,
}

/// The first node is the root.
pub struct Templates<V>(Vec<Node<V>>);

struct Node<V> {
    /// The symbols that lead here from the parent.
    label: Box<[u8]>,
    /// The first symbol and the index of each child, sorted.
    children: Vec<(u8, usize)>,
    /// The value of the template that ends here.
    value: Option<V>,
}

impl<V> Default for Templates<V> {
    fn default() -> Self {
        Self(vec![Node::new(&[])])
    }
}

impl<V> Templates<V> {
    /// Returns the place for a template's value.
    pub fn entry(&mut self, template: &str) -> &mut Option<V> {
        let symbols = symbols(template);
        let mut rest = &symbols[..];
        let mut at = 0;
        while let Some(&first) = rest.first() {
            let new = self.0.len();
            at = match self.0[at].position(first) {
                Ok(position) => self.0[at].children[position].1,
                Err(position) => {
                    self.0[at].children.insert(position, (first, new));
                    self.0.push(Node::new(rest));
                    new
                }
            };
            let shared = self.0[at].label.iter().zip(rest).take_while(|(a, b)| a == b).count();
            if shared < self.0[at].label.len() {
                self.split(at, shared);
            }
            rest = &rest[shared..];
        }
        &mut self.0[at].value
    }

    /// Calls `found` for each template that `text` starts with, with the length of the match.
    pub fn find_prefixes(&self, text: &str, names: Names, mut found: impl FnMut(&V, usize)) {
        let mut pending: SmallVec<[_; 8]> = smallvec![(&self.0[0], text.as_bytes())];
        while let Some((node, rest)) = pending.pop() {
            steps::count();
            let Some(rest) = strip_label(rest, &node.label, names) else { continue };
            if let Some(value) = &node.value {
                found(value, text.len() - rest.len());
            }
            for symbol in rest.first().copied().into_iter().chain([CLIENT_ID, USER]) {
                if let Ok(position) = node.position(symbol) {
                    pending.push((&self.0[node.children[position].1], rest));
                }
            }
        }
    }

    /// Cuts a node's label to `length`, and moves all else that it holds to a new child.
    fn split(&mut self, at: usize, length: usize) {
        let new = self.0.len();
        let node = &mut self.0[at];
        let upper =
            Node { children: vec![(node.label[length], new)], ..Node::new(&node.label[..length]) };
        let mut lower = mem::replace(node, upper);
        lower.label = lower.label[length..].into();
        self.0.push(lower);
    }
}

impl<V> Node<V> {
    fn new(label: &[u8]) -> Self {
        Self { label: label.into(), children: Vec::new(), value: None }
    }

    fn position(&self, symbol: u8) -> Result<usize, usize> {
        self.children.binary_search_by_key(&symbol, |child| child.0)
    }
}

fn symbols(template: &str) -> Vec<u8> {
    let mut symbols = Vec::with_capacity(template.len());
    for byte in template.bytes() {
        match (symbols.last_mut(), byte) {
            (Some(last), b'c') if *last == b'%' => *last = CLIENT_ID,
            (Some(last), b'u') if *last == b'%' => *last = USER,
            _ => symbols.push(byte),
        }
    }
    symbols
}

/// Strips `label` from the start of `text`, with the names substituted for the placeholders.
fn strip_label<'a>(text: &'a [u8], label: &[u8], names: Names) -> Option<&'a [u8]> {
    label.iter().try_fold(text, |text, &symbol| match symbol {
        CLIENT_ID => text.strip_prefix(names.client_id?.as_bytes()),
        USER => text.strip_prefix(names.user?.as_bytes()),
        _ => text.strip_prefix(&[symbol]),
    })
}
