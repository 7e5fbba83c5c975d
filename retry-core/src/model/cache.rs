//! A bounded table of things that can be learned again.

use std::hash::Hash;
use std::ops::Deref;

use foldhash::fast::RandomState;
use hashlink::LinkedHashMap;

/// It has at most `MOST` entries, and forgets the one that was written longest ago to take another.
#[derive(Clone, Debug)]
pub struct Cache<K: Hash + Eq, V, const MOST: usize>(LinkedHashMap<K, V, RandomState>);

impl<K: Hash + Eq, V, const MOST: usize> Cache<K, V, MOST> {
    /// Gives the key's earlier value.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let earlier = self.0.insert(key, value);
        if self.0.len() > MOST {
            self.0.pop_front();
        }
        earlier
    }

    /// Gives the key's value.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.0.remove(key)
    }
}

impl<K: Hash + Eq, V, const MOST: usize> Default for Cache<K, V, MOST> {
    fn default() -> Self {
        Self(LinkedHashMap::default())
    }
}

impl<K: Hash + Eq, V, const MOST: usize> Deref for Cache<K, V, MOST> {
    type Target = LinkedHashMap<K, V, RandomState>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_that_was_written_longest_ago_makes_way() {
        let mut cache = Cache::<_, _, 2>::default();
        assert_eq!(['a', 'b', 'a', 'c'].map(|key| cache.insert(key, ()).is_some()), [false, false, true, false]);
        assert_eq!(cache.keys().collect::<String>(), "ac");
    }
}
