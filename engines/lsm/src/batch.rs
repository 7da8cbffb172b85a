//! A batch is one record of the log, so a crash leaves all of it or none.
//!
//! Each step is its kind, the key's length in two bytes and the value's in four, both little-endian, and
//! then the key and the value. A later format gets new kinds, which this one refuses.

use std::io;

const INSERT: u8 = 1;
const REMOVE: u8 = 2;

/// Changes that take effect together or not at all. Of two to one key, the later counts.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    record: Vec<u8>,
    /// Why writing it will fail.
    refusal: Option<String>,
}

impl Batch {
    /// One with no changes.
    pub fn new() -> Batch {
        Batch::default()
    }

    /// Sets a key, of 1 to 65,535 bytes.
    pub fn insert(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Batch {
        self.push(INSERT, key.as_ref(), value.as_ref())
    }

    /// Removes a key, if it is there.
    pub fn remove(&mut self, key: impl AsRef<[u8]>) -> &mut Batch {
        self.push(REMOVE, key.as_ref(), &[])
    }

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) -> &mut Batch {
        self.record.clear();
        self.refusal = None;
        self
    }

    fn push(&mut self, kind: u8, key: &[u8], value: &[u8]) -> &mut Batch {
        match (u16::try_from(key.len()), u32::try_from(value.len())) {
            (Ok(key_len @ 1..), Ok(value_len)) => {
                let parts =
                    [&[kind][..], &key_len.to_le_bytes(), &value_len.to_le_bytes(), key, value];
                self.record.reserve(parts.iter().map(|part| part.len()).sum());
                parts.into_iter().for_each(|part| self.record.extend_from_slice(part));
            }
            (_, Err(_)) => self.refusal = Some("a batch holds 1 GiB at most".into()),
            _ => self.refusal = Some(format!("a key has {} bytes, and not 1 to 65,535", key.len())),
        }
        self
    }

    pub(crate) fn record(&self) -> io::Result<&[u8]> {
        match &self.refusal {
            Some(cause) => Err(io::Error::new(io::ErrorKind::InvalidInput, cause.clone())),
            None => Ok(&self.record),
        }
    }
}

/// Takes a key off `record`, with its value unless it is removed. `None` if that is no step.
pub fn next_step<'a>(record: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    let (&[kind, k0, k1, v0, v1, v2, v3], rest) = record.split_first_chunk()?;
    let (key, rest) = rest.split_at_checked(u16::from_le_bytes([k0, k1]).into())?;
    let (value, rest) = rest.split_at_checked(u32::from_le_bytes([v0, v1, v2, v3]) as usize)?;
    *record = rest;
    let is_known = matches!(kind, INSERT | REMOVE) && !key.is_empty();
    is_known.then_some((key, (kind == INSERT).then_some(value)))
}
