use crate::codec::PacketId;
use std::collections::VecDeque;

/// The ids of the QoS 2 messages from a client that are between PUBLISH and PUBREL.
///
/// They are sorted. Clients count upwards and release in order, so both ends spare a search.
#[derive(Default)]
pub struct Unreleased(VecDeque<PacketId>);

impl Unreleased {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn contains(&self, id: PacketId) -> bool {
        self.search(id).is_ok()
    }

    #[inline(always)]
    pub fn insert(&mut self, id: PacketId) {
        match self.search(id) {
            Ok(_) => {}
            Err(at) if at == self.0.len() => self.0.push_back(id),
            Err(at) => self.0.insert(at, id),
        }
    }

    /// Removes an id, and returns whether it was there.
    #[inline]
    pub fn remove(&mut self, id: PacketId) -> bool {
        if self.0.front() == Some(&id) {
            return self.0.pop_front().is_some();
        }
        self.search(id).is_ok_and(|at| self.0.remove(at).is_some())
    }

    pub fn iter(&self) -> impl Iterator<Item = PacketId> {
        self.0.iter().copied()
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.capacity() * size_of::<PacketId>()
    }

    pub fn clear(&mut self) {
        self.0.clear();
        self.0.shrink_to(1024);
    }

    #[inline(always)]
    fn search(&self, id: PacketId) -> Result<usize, usize> {
        if self.0.back().is_none_or(|&last| last < id) {
            Err(self.0.len())
        } else {
            self.0.binary_search(&id)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn it_is_a_set_in_whatever_order_ids_come_and_go() {
        let mut ids = Unreleased::default();
        let mut model = BTreeSet::new();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let id = PacketId::new(rng.u16(1..40)).unwrap();
            assert_eq!(ids.contains(id), model.contains(&id));
            if rng.bool() {
                ids.insert(id);
                model.insert(id);
            } else {
                assert_eq!(ids.remove(id), model.remove(&id));
            }
        }
    }
}
