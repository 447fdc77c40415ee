use smallvec::SmallVec;

const SHARED: u32 = 1 << 31;

/// Names one shard's subscribers to one filter. Those of shared groups sort last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubscribersKey(u32);

impl SubscribersKey {
    pub fn new(slot: usize, shared: bool) -> Self {
        Self(slot as u32 | (u32::from(shared) * SHARED))
    }

    #[inline]
    pub fn slot(self) -> usize {
        (self.0 & !SHARED) as usize
    }

    #[inline]
    pub fn is_shared(self) -> bool {
        self.0 & SHARED != 0
    }
}

/// The sets of subscribers that a session is in, sorted, each with the session's place among its members.
#[derive(Default)]
pub struct Subscriptions(SmallVec<[(SubscribersKey, u32); 2]>);

impl Subscriptions {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn count_shared(&self) -> usize {
        self.0.len() - self.0.partition_point(|(subscribers, _)| !subscribers.is_shared())
    }

    pub fn place(&self, subscribers: SubscribersKey) -> Option<usize> {
        self.search(subscribers).ok().map(|at| self.0[at].1 as usize)
    }

    pub fn set_place(&mut self, subscribers: SubscribersKey, place: usize) {
        match self.search(subscribers) {
            Ok(at) => self.0[at].1 = place as u32,
            Err(at) => self.0.insert(at, (subscribers, place as u32)),
        }
    }

    /// Returns the place that the session had.
    pub fn remove(&mut self, subscribers: SubscribersKey) -> Option<usize> {
        self.search(subscribers).ok().map(|at| self.0.remove(at).1 as usize)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = SubscribersKey> {
        self.0.iter().map(|&(subscribers, _)| subscribers)
    }

    pub fn places(&self) -> impl DoubleEndedIterator<Item = (SubscribersKey, usize)> {
        self.0.iter().map(|&(key, place)| (key, place as usize))
    }

    #[inline]
    pub fn shared(&self) -> impl Iterator<Item = SubscribersKey> {
        self.iter().rev().take_while(|subscribers| subscribers.is_shared())
    }

    fn search(&self, subscribers: SubscribersKey) -> Result<usize, usize> {
        self.0.binary_search_by_key(&subscribers, |&(subscribers, _)| subscribers)
    }
}
