//! A map that forgets what was used longest ago.

use std::borrow::Borrow;
use std::hash::Hash;

use rustc_hash::FxHashMap;

pub(super) struct Recent<K, V> {
    /// Each with the time of its last use.
    entries: FxHashMap<K, (u64, V)>,
    clock: u64,
    capacity: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: FxHashMap::default(), clock: 0, capacity }
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.clock += 1;
        let (used, value) = self.entries.get_mut(key)?;
        *used = self.clock;
        Some(value)
    }

    /// The latest entry whose key passes `test`.
    pub fn find(&mut self, test: impl Fn(&K) -> bool) -> Option<&V> {
        self.clock += 1;
        let passing = self.entries.iter_mut().filter(|(key, _)| test(key));
        let (_, (used, value)) = passing.max_by_key(|(_, (used, _))| *used)?;
        *used = self.clock;
        Some(value)
    }

    pub fn insert(&mut self, key: K, value: V) -> &V {
        if self.entries.len() >= self.capacity {
            // Several at once in a large map, since finding them takes a pass over all.
            let mut times: Vec<u64> = self.entries.values().map(|(used, _)| *used).collect();
            let last_to_go = *times.select_nth_unstable(self.capacity / 64).1;
            self.entries.retain(|_, (used, _)| *used > last_to_go);
        }
        self.clock += 1;
        &self.entries.entry(key).insert_entry((self.clock, value)).into_mut().1
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.entries.keys()
    }
}
