//! When a table has so much more room than entries that it should give some back.

use slab::Slab;

pub fn is_sparse(entries: usize, capacity: usize) -> bool {
    capacity > 4 * entries + 1024
}

/// Cuts off the empty slots at the end, and has the lowest of the others filled first, so that the
/// end empties as entries come and go. Keys stay as they are.
pub fn shrink_slab<T>(slab: &mut Slab<T>) {
    *slab = std::mem::take(slab).into_iter().collect();
    slab.shrink_to_fit();
}
