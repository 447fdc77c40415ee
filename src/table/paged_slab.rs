use super::is_sparse;
use slab::Slab;
use std::ops::{Index, IndexMut};
use std::{iter, mem};

/// The slots of one page, and so the most that one call allocates, copies or frees.
pub const PAGE_SLOTS: usize = 1 << 14;

/// A slab that is made of pages. An entry keeps its key until it is removed.
///
/// A new entry goes into the lowest page that has room, so the higher ones empty as entries are
/// replaced.
pub struct PagedSlab<T> {
    /// It grows by doubling. Its entries are reached as fast as those of a plain slab.
    first: Slab<T>,
    /// Each is allocated whole, or not at all.
    later: Vec<Slab<T>>,
    /// All pages of `later` below this one are full.
    lowest_open: usize,
    len: usize,
    /// The first page has lost an entry since it was last shrunk.
    has_first_changed: bool,
}

impl<T> Default for PagedSlab<T> {
    fn default() -> Self {
        Self {
            first: Slab::new(),
            later: Vec::new(),
            lowest_open: 0,
            len: 0,
            has_first_changed: false,
        }
    }
}

impl<T> PagedSlab<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns a number above all keys.
    pub fn key_limit(&self) -> usize {
        match self.later.len() {
            0 => self.first.capacity(),
            later => (1 + later) * PAGE_SLOTS,
        }
    }

    #[inline(always)]
    pub fn get(&self, key: usize) -> Option<&T> {
        match self.first.get(key) {
            Some(value) => Some(value),
            None => self.later.get(later_page(key))?.get(key % PAGE_SLOTS),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: usize) -> Option<&mut T> {
        match self.first.get_mut(key) {
            Some(value) => Some(value),
            None => self.later.get_mut(later_page(key))?.get_mut(key % PAGE_SLOTS),
        }
    }

    /// Adds a value, and returns its key.
    #[inline]
    pub fn insert(&mut self, value: T) -> usize {
        self.len += 1;
        if self.first.len() < PAGE_SLOTS {
            if self.first.len() == self.first.capacity() {
                let more = self.first.len().max(4).min(PAGE_SLOTS - self.first.len());
                self.first.reserve_exact(more);
            }
            return self.first.insert(value);
        }
        while self.later.get(self.lowest_open).is_some_and(|page| page.len() == PAGE_SLOTS) {
            self.lowest_open += 1;
        }
        if self.lowest_open == self.later.len() {
            self.later.push(Slab::new());
        }
        let page = &mut self.later[self.lowest_open];
        if page.capacity() == 0 {
            page.reserve_exact(PAGE_SLOTS);
        }
        (1 + self.lowest_open) * PAGE_SLOTS + page.insert(value)
    }

    /// Removes an entry. Panics if there is none with this key.
    #[inline]
    pub fn remove(&mut self, key: usize) -> T {
        self.len -= 1;
        if key < PAGE_SLOTS {
            self.has_first_changed = true;
            return self.first.remove(key);
        }
        self.lowest_open = self.lowest_open.min(later_page(key));
        self.later[later_page(key)].remove(key % PAGE_SLOTS)
    }

    /// Returns the entries in the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let pages = iter::once(&self.first).chain(&self.later).enumerate();
        pages.flat_map(|(number, page)| {
            page.iter().map(move |(slot, value)| (number * PAGE_SLOTS + slot, value))
        })
    }

    /// Returns whether [`PagedSlab::shrink`] has anything to do.
    pub fn can_shrink(&self) -> bool {
        self.last_unused_page().is_some()
            || self.has_first_changed && is_sparse(self.first.len(), self.first.capacity())
    }

    /// Frees the unused memory of one page, and returns whether there is more to do. The range of keys
    /// ends at most one page lower, so a list that is indexed by them can keep up.
    pub fn shrink(&mut self) -> bool {
        if let Some(unused) = self.last_unused_page() {
            self.later[unused] = Slab::new();
            self.later.pop_if(|page| page.capacity() == 0);
        } else if self.can_shrink() {
            // This orders the vacant slots so that the lowest is reused first. The end of the page
            // then empties as entries are replaced.
            self.first = mem::take(&mut self.first).into_iter().collect();
            self.first.shrink_to_fit();
            self.has_first_changed = false;
        }
        self.can_shrink()
    }

    fn last_unused_page(&self) -> Option<usize> {
        if self.later.last()?.is_empty() {
            return Some(self.later.len() - 1);
        }
        self.later.iter().rposition(|page| page.is_empty() && page.capacity() > 0)
    }
}

/// Returns the place in `later` of a key's page. For a key of the first page it is out of range.
#[inline(always)]
fn later_page(key: usize) -> usize {
    (key / PAGE_SLOTS).wrapping_sub(1)
}

impl<T> Index<usize> for PagedSlab<T> {
    type Output = T;

    #[inline(always)]
    #[track_caller]
    fn index(&self, key: usize) -> &T {
        self.get(key).expect("the key has an entry")
    }
}

impl<T> IndexMut<usize> for PagedSlab<T> {
    #[inline(always)]
    #[track_caller]
    fn index_mut(&mut self, key: usize) -> &mut T {
        self.get_mut(key).expect("the key has an entry")
    }
}
