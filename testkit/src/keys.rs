//! Keys that follow from their ids.

use std::io;

use pagewal::{Key, KeySource, Keys};

pub fn key(id: u32) -> [u8; 32] {
    std::array::from_fn(|at| (at as u32 * 7 + id * 31 + 0xa0) as u8)
}

/// The keys with these ids. The last is the current one.
pub fn keys(ids: &[u32]) -> Keys {
    let current = *ids.last().unwrap();
    ids.iter().fold(Keys::new(current, key(current)), |keys, &id| keys.with_old(id, key(id)))
}

/// A source of every key, with this one as the current.
pub struct AllKeys(pub u32);

impl KeySource for AllKeys {
    fn current_id(&self) -> io::Result<u32> {
        Ok(self.0)
    }

    fn key(&self, id: u32) -> io::Result<Option<Key>> {
        Ok(Some(key(id).into()))
    }
}
