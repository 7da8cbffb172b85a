//! How a caller gives keys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use zeroize::Zeroizing;

use super::cipher::{KeyBytes, UserKey};
use super::keyring::{KeyProvider, Secret};
use crate::error::{Error, Result};

/// 32 random bytes. They are wiped when the last clone is dropped, and never printed.
#[derive(Clone)]
pub struct Key(KeyBytes);

impl From<&[u8; 32]> for Key {
    fn from(bytes: &[u8; 32]) -> Key {
        let mut own = Arc::new(Zeroizing::new([0; 32]));
        Arc::make_mut(&mut own).copy_from_slice(bytes);
        Key(own)
    }
}

impl From<[u8; 32]> for Key {
    fn from(bytes: [u8; 32]) -> Key {
        Key::from(&*Zeroizing::new(bytes))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}

/// Where an encrypted log gets its keys: [`Keys`], or a key service of your own.
///
/// It is asked only while a log is being opened, or an inspection unlocked.
pub trait KeySource: Send + Sync + 'static {
    /// The id of the key that new records are sealed under.
    ///
    /// # Errors
    /// Any, if the service cannot be reached. The open then fails with it, and changes nothing.
    fn current_id(&self) -> io::Result<u32>;

    /// The key with this id, or `None` if there is none. An id must always give the same key.
    ///
    /// # Errors
    /// As for [`current_id`](Self::current_id).
    fn key(&self, id: u32) -> io::Result<Option<Key>>;
}

impl<S: KeySource + ?Sized> KeySource for Arc<S> {
    fn current_id(&self) -> io::Result<u32> {
        S::current_id(self)
    }

    fn key(&self, id: u32) -> io::Result<Option<Key>> {
        S::key(self, id)
    }
}

/// Keys that are at hand: the current one, and any old ones that a log still needs.
///
/// ```
/// # let (dir, key) = (tempfile::tempdir()?, [7; 32]);
/// let wal = pagewal::Options::new().encryption(pagewal::Keys::new(1, key)).open(&dir)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Keys {
    current_id: u32,
    keys: BTreeMap<u32, Key>,
}

impl Keys {
    /// The current key, under an id of your choice.
    pub fn new(id: u32, key: impl Into<Key>) -> Keys {
        Keys { current_id: id, keys: BTreeMap::from([(id, key.into())]) }
    }

    /// Adds a key that is only read with. An id that has a key already keeps that.
    pub fn with_old(mut self, id: u32, key: impl Into<Key>) -> Keys {
        self.keys.entry(id).or_insert(key.into());
        self
    }
}

impl KeySource for Keys {
    fn current_id(&self) -> io::Result<u32> {
        Ok(self.current_id)
    }

    fn key(&self, id: u32) -> io::Result<Option<Key>> {
        Ok(self.keys.get(&id).cloned())
    }
}

/// A source as the rest of the log sees it.
pub fn provider(source: impl KeySource) -> Arc<dyn KeyProvider> {
    Arc::new(Provider(Box::new(source)))
}

struct Provider(Box<dyn KeySource>);

impl KeyProvider for Provider {
    fn current_id(&self) -> Result<u32> {
        self.0.current_id().map_err(|cause| Error::foreign("ask for the current key", cause))
    }

    fn key(&self, id: u32) -> Result<Option<Arc<dyn Secret>>> {
        let key =
            self.0.key(id).map_err(|cause| Error::foreign(&format!("get key {id}"), cause))?;
        Ok(key.map(|Key(bytes)| Arc::new(UserKey { id, bytes }) as _))
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeySource").finish_non_exhaustive()
    }
}
