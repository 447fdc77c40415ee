use super::PAGE_SLOTS;
use std::ops::{Index, IndexMut};

const PAGE_ITEMS: usize = 1024;
/// Enough for a list that is indexed by the keys of a slab to shrink faster than the slab.
const TRIMMED_MAX: usize = 4 * PAGE_SLOTS;

/// A list that is made of pages. A page is freed with its last item.
pub struct PagedVec<T> {
    /// None is empty, and all but the last are full.
    pages: Vec<Vec<T>>,
}

impl<T> Default for PagedVec<T> {
    fn default() -> Self {
        Self { pages: Vec::new() }
    }
}

impl<T> PagedVec<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.pages.last().map_or(0, |last| (self.pages.len() - 1) * PAGE_ITEMS + last.len())
    }

    #[cfg(feature = "internals")]
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        self.pages.get(index / PAGE_ITEMS)?.get(index % PAGE_ITEMS)
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.pages.get_mut(index / PAGE_ITEMS)?.get_mut(index % PAGE_ITEMS)
    }

    /// Returns an item, after adding defaults up to it if the list is too short.
    #[inline]
    pub fn get_or_extend(&mut self, index: usize) -> &mut T
    where
        T: Default,
    {
        for _ in self.len()..=index {
            self.push(T::default());
        }
        &mut self[index]
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        match self.pages.last_mut() {
            Some(last) if last.len() < PAGE_ITEMS => last.push(item),
            _ => self.pages.push(vec![item]),
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let item = self.pages.last_mut()?.pop();
        self.pages.pop_if(|last| last.is_empty());
        item
    }

    /// Removes unused items from the end, up to a limit for one call.
    pub fn trim(&mut self, is_unused: impl Fn(&T) -> bool) {
        for _ in 0..TRIMMED_MAX {
            if !self.pages.last().and_then(|page| page.last()).is_some_and(&is_unused) {
                return;
            }
            self.pop();
        }
    }
}

impl<T> Index<usize> for PagedVec<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.pages[index / PAGE_ITEMS][index % PAGE_ITEMS]
    }
}

impl<T> IndexMut<usize> for PagedVec<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.pages[index / PAGE_ITEMS][index % PAGE_ITEMS]
    }
}
