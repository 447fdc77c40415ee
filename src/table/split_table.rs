use super::is_sparse;
use hashbrown::HashTable;
use std::{array, mem, slice};

const SEGMENTS: usize = 256;
/// A table of 8,192 buckets is full with this many entries, and is then split.
const WHOLE_ENTRIES_MAX: usize = 7168;
/// With fewer entries, the segments are joined again.
const SPLIT_ENTRIES_MIN: usize = 1024;

/// A hash table that is split into segments once it is large. Each segment grows and shrinks alone,
/// as entries come and go.
///
/// As with [`HashTable`], the caller does the hashing, and `rehash` returns the hash of an entry. Bits
/// 32 to 39 of a hash choose the segment, and the segments themselves do not use those.
pub struct SplitTable<T>(Layout<T>);

enum Layout<T> {
    Whole(HashTable<T>),
    Split { segments: Box<[HashTable<T>; SEGMENTS]>, len: usize },
}

impl<T> Default for SplitTable<T> {
    fn default() -> Self {
        Self(Layout::Whole(HashTable::new()))
    }
}

impl<T> SplitTable<T> {
    pub fn len(&self) -> usize {
        match &self.0 {
            Layout::Whole(table) => table.len(),
            Layout::Split { len, .. } => *len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, is_it: impl FnMut(&T) -> bool) -> Option<&T> {
        let table = match &self.0 {
            Layout::Whole(table) => table,
            Layout::Split { segments, .. } => &segments[segment_of(hash)],
        };
        table.find(hash, is_it)
    }

    #[inline(always)]
    pub fn find_mut(&mut self, hash: u64, is_it: impl FnMut(&T) -> bool) -> Option<&mut T> {
        self.table_mut(hash).find_mut(hash, is_it)
    }

    /// Adds an entry that the table does not have.
    #[inline]
    pub fn insert_unique(&mut self, hash: u64, entry: T, rehash: impl Fn(&T) -> u64) -> &mut T {
        if matches!(&self.0, Layout::Whole(table) if table.len() == WHOLE_ENTRIES_MAX) {
            self.split(&rehash);
        }
        if let Layout::Split { len, .. } = &mut self.0 {
            *len += 1;
        }
        self.table_mut(hash).insert_unique(hash, entry, rehash).into_mut()
    }

    #[inline]
    pub fn remove(
        &mut self,
        hash: u64,
        is_it: impl FnMut(&T) -> bool,
        rehash: impl Fn(&T) -> u64,
    ) -> Option<T> {
        let (entry, _) = self.table_mut(hash).find_entry(hash, is_it).ok()?.remove();
        if let Layout::Split { segments, len } = &mut self.0 {
            *len -= 1;
            if *len < SPLIT_ENTRIES_MIN {
                self.join(rehash);
            } else {
                shrink_if_sparse(&mut segments[segment_of(hash)], rehash);
            }
        }
        Some(entry)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let tables = match &self.0 {
            Layout::Whole(table) => slice::from_ref(table),
            Layout::Split { segments, .. } => &segments[..],
        };
        tables.iter().flatten()
    }

    /// Returns whether [`SplitTable::shrink`] has anything to do.
    pub fn can_shrink(&self) -> bool {
        matches!(&self.0, Layout::Whole(table) if is_table_sparse(table))
    }

    /// Frees the unused memory of a table that is not split. Such a table does not shrink by itself,
    /// so that short bursts allocate nothing.
    pub fn shrink(&mut self, rehash: impl Fn(&T) -> u64) {
        if let Layout::Whole(table) = &mut self.0 {
            shrink_if_sparse(table, rehash);
        }
    }

    #[inline(always)]
    fn table_mut(&mut self, hash: u64) -> &mut HashTable<T> {
        match &mut self.0 {
            Layout::Whole(table) => table,
            Layout::Split { segments, .. } => &mut segments[segment_of(hash)],
        }
    }

    #[cold]
    fn split(&mut self, rehash: &impl Fn(&T) -> u64) {
        let Layout::Whole(whole) = &mut self.0 else { return };
        let len = whole.len();
        let new_segment = |_| HashTable::with_capacity(2 * len / SEGMENTS);
        let mut segments: Box<[_; SEGMENTS]> = Box::new(array::from_fn(new_segment));
        for entry in mem::take(whole) {
            let hash = rehash(&entry);
            segments[segment_of(hash)].insert_unique(hash, entry, rehash);
        }
        self.0 = Layout::Split { segments, len };
    }

    #[cold]
    fn join(&mut self, rehash: impl Fn(&T) -> u64) {
        let Layout::Split { segments, len } = &mut self.0 else { return };
        let mut whole = HashTable::with_capacity(*len);
        for entry in segments.iter_mut().flat_map(mem::take) {
            whole.insert_unique(rehash(&entry), entry, &rehash);
        }
        self.0 = Layout::Whole(whole);
    }
}

#[inline(always)]
fn segment_of(hash: u64) -> usize {
    (hash >> 32) as usize % SEGMENTS
}

/// Goes by the buckets, since a table's `capacity` leaves out those that removals have marked.
#[inline]
fn is_table_sparse<T>(table: &HashTable<T>) -> bool {
    is_sparse(table.len(), table.num_buckets() / 2)
}

#[inline]
fn shrink_if_sparse<T>(table: &mut HashTable<T>, rehash: impl Fn(&T) -> u64) {
    if is_table_sparse(table) {
        table.shrink_to(2 * table.len(), rehash);
    }
}
