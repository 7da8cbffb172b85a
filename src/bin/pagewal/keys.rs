//! Key files. No key, and nothing that may be one, is ever printed.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use pagewal::inspect::{self, Inspection};
use pagewal::{ErrorKind, Key, Keys};
use zeroize::Zeroizing;

use crate::args::KeyFiles;
use crate::failure::{Failure, Outcome};

/// No more of a file is read, since it may have no end.
const MOST_BYTES: usize = 1024;

/// Each key, with its id if one was given.
pub struct Keychain(Vec<(Option<u32>, Key)>);

impl Keychain {
    pub fn read(files: &KeyFiles) -> Outcome<Keychain> {
        let keys = files.key_file.iter().map(|word| {
            let with_id = word.to_str().and_then(|word| {
                let (id, path) = word.split_once('=')?;
                Some((Some(id.trim().parse().ok()?), Path::new(path)))
            });
            let (id, path) = with_id.unwrap_or((None, word));
            Ok((id, read_key(path).map_err(Failure::Misuse)?))
        });
        keys.collect::<Outcome<_>>().map(Keychain)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn inspect(&self, dir: &Path) -> Outcome<Inspection> {
        let mut log = inspect::open(dir)?;
        self.unlock(&mut log, dir).map(|()| log)
    }

    /// A key without an id is tried as each that the log needs. Keys that it does not need do no harm,
    /// as long as one fits.
    pub fn unlock(&self, log: &mut Inspection, dir: &Path) -> Outcome {
        let (needed, mut is_unlocked) = (log.key_ids(), self.is_empty());
        if needed.is_empty() && !is_unlocked {
            return Err(Failure::Misuse(format!("{dir:?} is not encrypted; drop --key-file")));
        }
        for (given, key) in &self.0 {
            for &id in needed.iter().filter(|&&id| given.is_none_or(|given| given == id)) {
                match log.unlock(Keys::new(id, key.clone())) {
                    Err(error) if error.kind() == ErrorKind::WrongKey && given.is_none() => {}
                    unlocked => is_unlocked = unlocked.map(|()| true)?,
                }
            }
        }
        if is_unlocked { Ok(()) } else { Err(Failure::NoKeyFits(needed)) }
    }
}

fn read_key(path: &Path) -> Result<Key, String> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MOST_BYTES));
    let read =
        File::open(path).and_then(|file| file.take(MOST_BYTES as u64).read_to_end(&mut bytes));
    let mut runs = path.as_os_str().as_encoded_bytes().split(|byte| !byte.is_ascii_hexdigit());
    read.map_err(|cause| match runs.any(|digits| digits.len() > 48) {
        true => "a key is never an argument; put it in a file, and name that".to_owned(),
        false => format!("cannot read the key file {path:?}: {cause}"),
    })?;
    let raw = bytes.split_first_chunk().filter(|(_, rest)| matches!(*rest, [] | b"\n" | b"\r\n"));
    raw.map(|(key, _)| Key::from(key)).or_else(|| from_hex(&bytes)).ok_or_else(|| {
        format!("{path:?} is no key file; one holds 32 bytes, or 64 hexadecimal digits in ASCII")
    })
}

fn from_hex(text: &[u8]) -> Option<Key> {
    let digits = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
    let mut key = Zeroizing::new([0; 32]);
    hex::decode_to_slice(digits, &mut *key).ok().map(|()| Key::from(&*key))
}
