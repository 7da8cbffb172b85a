//! The keys of one log: which it needs, whether they are the right ones, and which seals what.
//!
//! The cryptography is behind three traits, which only the feature `encryption` implements.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Debug;
use std::sync::Arc;

use parking_lot::RwLock;

use super::compression::check_built_in;
use crate::error::{Error, ErrorKind, Result};
use crate::format::Flaw;
use crate::format::control::Control;
use crate::format::features::Required;
use crate::format::keys::{CheckValue, GcmTag, KeyName, KeyTable, NoteSeal, Salt};
use crate::format::segment::{Layout, SegmentNo};
use crate::lsn::Lsn;

/// How many segments' ciphers are kept. Deriving one takes as long as sealing a few KiB.
const CIPHERS_KEPT: usize = 8;

/// A caller's source of keys.
pub trait KeyProvider: Debug + Send + Sync {
    fn current_id(&self) -> Result<u32>;

    fn key(&self, id: u32) -> Result<Option<Arc<dyn Secret>>>;
}

/// One of a caller's keys, with its id.
pub trait Secret: Send + Sync {
    fn check_value(&self, log_id: u64, plain_until: Lsn) -> CheckValue;

    /// From the operating system, never from the log's runtime: a simulation repeats its seed.
    fn fresh_salt(&self) -> Result<Salt>;

    fn frame_cipher(&self, log_id: u64, salt: &Salt, segment: SegmentNo) -> Arc<dyn Cipher>;

    fn note_cipher(&self, log_id: u64, salt: &Salt) -> Arc<dyn Cipher>;
}

/// A derived key. It must never seal twice at one position.
pub trait Cipher: Send + Sync {
    fn seal(&self, at: Lsn, associated: &[u8], body: &mut [u8]) -> GcmTag;

    /// Tells whether the tag fits. `body` is as long as what is sealed.
    #[must_use]
    fn open(&self, at: Lsn, associated: &[u8], sealed: (&[u8], &GcmTag), body: &mut [u8]) -> bool;
}

type Ciphers = VecDeque<((KeyName, SegmentNo), Arc<dyn Cipher>)>;

pub struct Keyring {
    layout: Layout,
    table: KeyTable,
    /// Each has passed its check.
    secrets: BTreeMap<u32, Arc<dyn Secret>>,
    /// The most recently derived first.
    ciphers: RwLock<Ciphers>,
}

fn wrong_key(message: String) -> Error {
    Error::new(ErrorKind::WrongKey, message)
}

impl Keyring {
    /// One with no key yet.
    pub fn new(layout: Layout, table: KeyTable) -> Keyring {
        Keyring { layout, table, secrets: BTreeMap::new(), ciphers: RwLock::default() }
    }

    /// Its keys, for a log that now has `table`.
    pub fn with_table(&self, table: KeyTable) -> Keyring {
        Keyring { secrets: self.secrets.clone(), ..Keyring::new(self.layout, table) }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// Takes a key, unless the log has had another under its id.
    pub fn add(&mut self, id: u32, secret: Arc<dyn Secret>) -> Result<()> {
        let check = secret.check_value(self.layout.log_id, self.table.plain_until);
        if self.table.entries().iter().any(|entry| entry.id == id && entry.check != check) {
            let message =
                format!("key {id} is not the one that the log was written with; pass that one");
            return Err(wrong_key(message));
        }
        self.secrets.insert(id, secret);
        Ok(())
    }

    /// Asks `provider` for those of `ids` that it lacks, and takes what there is.
    pub fn fetch(&mut self, provider: &dyn KeyProvider, ids: &BTreeSet<u32>) -> Result<()> {
        for &id in ids {
            if !self.secrets.contains_key(&id) {
                provider.key(id)?.map(|secret| self.add(id, secret)).transpose()?;
            }
        }
        Ok(())
    }

    /// These keys and those that `provider` has. Fails, naming `needed`, if it has none of the log's.
    #[cfg(feature = "encryption")]
    pub fn joined_by(&self, provider: &dyn KeyProvider, needed: &BTreeSet<u32>) -> Result<Keyring> {
        let mut keys = Keyring::new(self.layout, self.table.clone());
        keys.fetch(provider, &self.table.entries().iter().map(|entry| entry.id).collect())?;
        if keys.is_empty() {
            return Err(Keyring::lacking(needed));
        }
        keys.secrets.extend(self.secrets.clone());
        Ok(keys)
    }

    /// Fails unless it has each of `ids`.
    pub fn check_has(&self, ids: &BTreeSet<u32>) -> Result<()> {
        let lacking = Vec::from_iter(ids.iter().filter(|id| !self.secrets.contains_key(id)));
        if lacking.is_empty() { Ok(()) } else { Err(Keyring::lacking(lacking)) }
    }

    pub fn lacking<'a>(ids: impl IntoIterator<Item = &'a u32>) -> Error {
        let ids = Vec::from_iter(ids.into_iter().map(u32::to_string)).join(" and key ");
        let lacking = wrong_key(format!("the log is encrypted, and needs key {ids}"));
        check_built_in(Required::ENCRYPTION).err().unwrap_or(lacking)
    }

    fn secret(&self, id: u32) -> Result<&dyn Secret> {
        self.secrets.get(&id).map(Arc::as_ref).ok_or_else(|| Keyring::lacking([&id]))
    }

    fn frame_cipher(&self, secret: &dyn Secret, name: &KeyName, at: Lsn) -> Arc<dyn Cipher> {
        let wanted = (*name, self.layout.segment_of(at));
        if let Some((_, cipher)) = self.ciphers.read().iter().find(|(of, _)| *of == wanted) {
            return cipher.clone();
        }
        let cipher = secret.frame_cipher(self.layout.log_id, &name.salt, wanted.1);
        let mut ciphers = self.ciphers.write();
        ciphers.truncate(CIPHERS_KEPT - 1);
        ciphers.push_front((wanted, cipher.clone()));
        cipher
    }

    /// The inner error is for a frame that is damaged.
    pub(super) fn open_frame(
        &self,
        (name, at): (&KeyName, Lsn),
        associated: &[u8],
        sealed: (&[u8], &GcmTag),
        body: &mut [u8],
    ) -> Result<Result<(), Flaw>> {
        if !self.table.has(name.id()) && !self.secrets.contains_key(&name.id()) {
            return Ok(Err(Flaw::Broken("a frame names a key that the log never had")));
        }
        let cipher = self.frame_cipher(self.secret(name.id())?, name, at);
        let is_authentic = cipher.open(at, associated, sealed, body);
        Ok(if is_authentic {
            Ok(())
        } else {
            Err(Flaw::Broken("a frame fails its authentication"))
        })
    }

    /// The checkpoint's note as its caller gave it.
    pub fn open_note(&self, control: &Control) -> Result<Vec<u8>> {
        let Some(NoteSeal { key, tag }) = control.features.note_seal else {
            return Ok(control.note.clone());
        };
        let cipher = self.secret(key.id())?.note_cipher(self.layout.log_id, &key.salt);
        let mut note = vec![0; control.note.len()];
        if cipher.open(control.checkpoint, &[], (&control.note, &tag), &mut note) {
            return Ok(note);
        }
        Err(Error::damaged_with("the checkpoint's note fails its authentication; restore a backup"))
    }
}

/// Seals for one epoch, in which no LSN is given out twice. Making it is all that can fail.
pub struct Sealer {
    pub keyring: Arc<Keyring>,
    secret: Arc<dyn Secret>,
    pub(super) name: KeyName,
}

impl Sealer {
    /// For the last key in the keyring's table.
    pub fn new(keyring: Keyring) -> Result<Sealer> {
        let id = keyring.table.last().id;
        let name = KeyName::new(id, keyring.secret(id)?.fresh_salt()?);
        Ok(Sealer { secret: keyring.secrets[&id].clone(), keyring: Arc::new(keyring), name })
    }

    pub(super) fn seal_frame(&self, at: Lsn, associated: &[u8], body: &mut [u8]) -> GcmTag {
        self.keyring.frame_cipher(&*self.secret, &self.name, at).seal(at, associated, body)
    }

    /// Seals the note of a checkpoint at `lsn` in place. An empty one has no seal.
    pub fn seal_note(&self, lsn: Lsn, note: &mut [u8]) -> Result<Option<NoteSeal>> {
        if note.is_empty() {
            return Ok(None);
        }
        // A salt of its own, since one position can get several notes.
        let key = KeyName::new(self.name.id(), self.secret.fresh_salt()?);
        let cipher = self.secret.note_cipher(self.keyring.layout.log_id, &key.salt);
        Ok(Some(NoteSeal { key, tag: cipher.seal(lsn, &[], note) }))
    }
}
