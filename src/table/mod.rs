//! Tables that grow and shrink a small piece at a time, so that no call takes long at any size.
//!
//! The usual ones copy or rehash all of their entries in one call. These are for whatever grows with
//! the number of clients, filters or topics.

mod linked_map;
mod paged_slab;
mod paged_vec;
mod split_map;
mod split_table;
#[cfg(test)]
mod tests;

pub use linked_map::LinkedMap;
pub use paged_slab::{PAGE_SLOTS, PagedSlab};
pub use paged_vec::PagedVec;
pub use split_map::SplitMap;
pub use split_table::SplitTable;

/// Returns whether a table has so much unused capacity that it should be shrunk.
#[inline]
pub fn is_sparse(entries: usize, capacity: usize) -> bool {
    capacity > 4 * entries + 64
}

/// Removes the first item if it is due. The method of this name needs Rust 1.93.
pub fn pop_front_if<T>(
    list: &mut std::collections::VecDeque<T>,
    is_due: impl FnOnce(&T) -> bool,
) -> Option<T> {
    if list.front().is_some_and(is_due) { list.pop_front() } else { None }
}
