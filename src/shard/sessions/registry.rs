//! The table of a shard's sessions, by key and by client id.

use super::entry::SessionEntry;
use crate::model::ClientId;
use crate::session::{Session, SessionKey};
use crate::shard::keys::Cursor;
use crate::table::{PagedSlab, SplitTable};
use ahash::RandomState;
use std::ops::{Index, IndexMut};

const PAGE_SLOTS: usize = 1024;

#[derive(Default)]
pub(super) struct Registry {
    slab: PagedSlab<SessionEntry>,
    by_client_id: SplitTable<SessionKey>,
    hasher: RandomState,
}

impl Registry {
    pub fn find(&self, client_id: &ClientId) -> Option<SessionKey> {
        let is_it = |&key: &SessionKey| self[key].session.client_id() == client_id;
        self.by_client_id.find(self.hasher.hash_one(client_id), is_it).copied()
    }

    pub fn insert(&mut self, session: Session) -> SessionKey {
        debug_assert!(self.find(session.client_id()).is_none(), "a client id has one session");
        let key = SessionKey::new(self.slab.insert(SessionEntry::new(session)));
        let hash = rehash(&self.hasher, &self.slab);
        self.by_client_id.insert_unique(hash(&key), key, hash);
        key
    }

    pub fn remove(&mut self, key: SessionKey) -> SessionEntry {
        let entry = self.slab.remove(key.index());
        let hash = self.hasher.hash_one(entry.session.client_id());
        let rehash = rehash(&self.hasher, &self.slab);
        let indexed = self.by_client_id.remove(hash, |&other| other == key, rehash);
        indexed.expect("every session is indexed");
        entry
    }

    pub fn get(&self, key: SessionKey) -> Option<&SessionEntry> {
        self.slab.get(key.index())
    }

    /// Frees a bounded part of its unused memory, and returns whether there is more.
    pub fn shrink(&mut self) -> bool {
        self.by_client_id.shrink(rehash(&self.hasher, &self.slab));
        self.slab.shrink()
    }

    pub fn page(&self, from: Cursor) -> (Vec<SessionKey>, Option<Cursor>) {
        let start = from.session().index();
        let end = start + PAGE_SLOTS;
        let keys = (start..end).map(SessionKey::new).filter(|&key| self.get(key).is_some());
        let next = (end < self.slab.key_limit()).then(|| Cursor::at(SessionKey::new(end)));
        (keys.collect(), next)
    }

    #[cfg(feature = "internals")]
    pub fn keys(&self) -> impl Iterator<Item = SessionKey> {
        self.slab.iter().map(|(index, _)| SessionKey::new(index))
    }
}

fn rehash(hasher: &RandomState, slab: &PagedSlab<SessionEntry>) -> impl Fn(&SessionKey) -> u64 {
    |key| hasher.hash_one(slab[key.index()].session.client_id())
}

impl Index<SessionKey> for Registry {
    type Output = SessionEntry;

    #[inline(always)]
    fn index(&self, key: SessionKey) -> &SessionEntry {
        &self.slab[key.index()]
    }
}

impl IndexMut<SessionKey> for Registry {
    #[inline(always)]
    fn index_mut(&mut self, key: SessionKey) -> &mut SessionEntry {
        &mut self.slab[key.index()]
    }
}
