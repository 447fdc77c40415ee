//! Frees the unused capacity of tables.

use slab::Slab;

/// Returns whether a table has so much unused capacity that it should be shrunk.
pub fn is_sparse(entries: usize, capacity: usize) -> bool {
    capacity > 4 * entries + 1024
}

/// Frees the vacant slots at the end, and orders the other vacant slots so that the lowest is reused
/// first. The end then empties as entries are replaced. Keys stay as they are.
pub fn shrink_slab<T>(slab: &mut Slab<T>) {
    *slab = std::mem::take(slab).into_iter().collect();
    slab.shrink_to_fit();
}
