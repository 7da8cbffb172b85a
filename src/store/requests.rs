//! How another process asks the writer to remove a slot, or to promote a half: with an empty file.
//!
//! So only someone who may write the directory can ask, and only the writer changes the control file. It
//! deletes the request once the slot is durably gone. An open deletes all that it can, and one that stays is
//! answered. None outlives its slot, since creating a slot deletes its own.

use std::ffi::OsStr;

use crate::error::Result;
use crate::vfs::{Dir, OpenMode};

const PREFIX: &str = "remove-slot-";

pub struct Request<'a> {
    dir: &'a Dir,
    file: String,
}

impl<'a> Request<'a> {
    pub fn to_remove(dir: &'a Dir, slot: &str) -> Request<'a> {
        let digits = slot.bytes().map(|byte| format!("{byte:02x}"));
        Request { dir, file: PREFIX.to_owned() + &String::from_iter(digits) }
    }

    /// That a half which has gone on alone be promoted.
    pub fn to_promote(dir: &'a Dir) -> Request<'a> {
        Request { dir, file: "promote".to_owned() }
    }

    /// The name, if it is that of a request to remove a slot.
    pub(super) fn parse(name: &OsStr) -> Option<String> {
        let is_hex = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        name.to_str().filter(|name| name.strip_prefix(PREFIX).is_some_and(is_hex)).map(Into::into)
    }

    /// Keeps a second asker out while `ask` runs, who would take this one's withdrawal for an answer. The
    /// lock has a file of its own, since Windows cannot delete one that is locked.
    pub fn alone<T>(&self, ask: impl FnOnce() -> Result<T>) -> Result<T> {
        let name = self.file.clone() + ".lock";
        let lock =
            self.dir.lock_or(Some(&name), "someone is asking the writer for that already")?;
        let outcome = ask();
        drop(lock);
        // One that stays does no harm.
        let _ = self.dir.remove(&name);
        outcome
    }

    pub fn make(&self) -> Result<()> {
        self.dir.open(&self.file, OpenMode::CREATE).map(drop)
    }

    pub fn is_made(&self) -> bool {
        self.dir.holds(&self.file)
    }

    pub fn delete(&self) -> Result<()> {
        if self.is_made() { self.dir.remove(&self.file) } else { Ok(()) }
    }
}
