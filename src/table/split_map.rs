use super::SplitTable;
use ahash::RandomState;
use std::borrow::Borrow;
use std::hash::Hash;
use std::mem;
use std::ops::Index;

/// A hash map on a [`SplitTable`].
pub struct SplitMap<K, V> {
    table: SplitTable<(K, V)>,
    hasher: RandomState,
}

impl<K, V> Default for SplitMap<K, V> {
    fn default() -> Self {
        Self { table: SplitTable::default(), hasher: RandomState::new() }
    }
}

impl<K: Hash + Eq, V> SplitMap<K, V> {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    #[inline]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let entry = self.table.find(self.hasher.hash_one(key), |entry| entry.0.borrow() == key);
        entry.map(|(_, value)| value)
    }

    #[inline]
    pub fn get_mut<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let entry = self.table.find_mut(self.hasher.hash_one(key), |entry| entry.0.borrow() == key);
        entry.map(|(_, value)| value)
    }

    /// Returns the key's value, which `create` makes if there is none.
    pub fn get_or_insert_with(&mut self, key: K, create: impl FnOnce() -> V) -> &mut V {
        let Self { table, hasher } = self;
        let hash = hasher.hash_one(&key);
        if table.find(hash, |entry| entry.0 == key).is_none() {
            return &mut table.insert_unique(hash, (key, create()), |it| hasher.hash_one(&it.0)).1;
        }
        &mut table.find_mut(hash, |entry| entry.0 == key).expect("it has just been found").1
    }

    /// Sets the key's value, and returns the old one.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let Self { table, hasher } = self;
        let hash = hasher.hash_one(&key);
        if let Some((_, old)) = table.find_mut(hash, |entry| entry.0 == key) {
            return Some(mem::replace(old, value));
        }
        table.insert_unique(hash, (key, value), |entry| hasher.hash_one(&entry.0));
        None
    }

    #[inline]
    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let Self { table, hasher } = self;
        let is_it = |entry: &(K, V)| entry.0.borrow() == key;
        let entry = table.remove(hasher.hash_one(key), is_it, |entry| hasher.hash_one(&entry.0));
        entry.map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.table.iter().map(|(key, value)| (key, value))
    }

    #[cfg(feature = "internals")]
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.table.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.table.iter().map(|(_, value)| value)
    }

    /// See [`SplitTable::can_shrink`].
    pub fn can_shrink(&self) -> bool {
        self.table.can_shrink()
    }

    /// See [`SplitTable::shrink`].
    pub fn shrink(&mut self) {
        self.table.shrink(|entry| self.hasher.hash_one(&entry.0));
    }
}

impl<K: Hash + Eq, V> Index<&K> for SplitMap<K, V> {
    type Output = V;

    #[inline]
    #[track_caller]
    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the key has an entry")
    }
}
