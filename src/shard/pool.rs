use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

/// How many idle items keep their allocations.
const WARM_ITEMS: usize = 2048;
/// How many of them keep large ones, and of what size.
const LARGE_ITEMS: usize = 128;
const LARGE_BYTES: usize = 256 << 10;

/// State that a client has only while it is busy. Lending it out keeps an idle client small and a
/// busy one from allocating.
pub struct Pool<T> {
    items: Vec<T>,
    warm: Vec<Handle>,
    cold: Vec<Handle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(NonZeroU32);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { items: Vec::new(), warm: Vec::new(), cold: Vec::new() }
    }
}

impl<T: Default> Pool<T> {
    #[inline]
    pub fn lend(&mut self) -> Handle {
        self.warm.pop().or_else(|| self.cold.pop()).unwrap_or_else(|| {
            self.items.push(T::default());
            Handle(NonZeroU32::MIN.saturating_add(self.items.len() as u32 - 1))
        })
    }

    /// Returns how large an allocation the next item that is taken back may keep.
    #[inline]
    pub fn large_bytes(&self) -> usize {
        if self.warm.len() < LARGE_ITEMS { LARGE_BYTES } else { 0 }
    }

    /// Takes back an item, which the caller has emptied. `on_free` sees it if it is about to be freed.
    #[inline]
    pub fn take_back(&mut self, handle: Handle, on_free: impl FnOnce(&mut T)) {
        if self.warm.len() < WARM_ITEMS {
            self.warm.push(handle);
        } else {
            on_free(&mut self[handle]);
            self[handle] = T::default();
            self.cold.push(handle);
        }
    }

    /// Frees what idle items hold. `on_free` sees each of them first.
    pub fn free_idle(&mut self, mut on_free: impl FnMut(Handle, &mut T)) {
        for handle in std::mem::take(&mut self.warm) {
            on_free(handle, &mut self[handle]);
            self[handle] = T::default();
            self.cold.push(handle);
        }
    }

    /// Frees the items at the end that hold nothing.
    pub fn shrink(&mut self) {
        self.cold.sort_unstable_by_key(|handle| handle.0);
        while self.cold.pop_if(|handle| handle.0.get() as usize == self.items.len()).is_some() {
            self.items.pop();
        }
        self.cold.reverse();
        self.cold.shrink_to_fit();
        self.items.shrink_to(2 * self.items.len());
    }

    /// Returns how many items are lent out.
    #[cfg(feature = "internals")]
    pub fn lent(&self) -> usize {
        self.items.len() - self.warm.len() - self.cold.len()
    }

    /// Returns every item, lent or not.
    #[cfg(feature = "internals")]
    pub fn iter(&self) -> impl Iterator<Item = (Handle, &T)> {
        (0..).map(|at| Handle(NonZeroU32::MIN.saturating_add(at))).zip(&self.items)
    }
}

impl<T> Index<Handle> for Pool<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, handle: Handle) -> &T {
        &self.items[handle.0.get() as usize - 1]
    }
}

impl<T> IndexMut<Handle> for Pool<T> {
    #[inline(always)]
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        &mut self.items[handle.0.get() as usize - 1]
    }
}
