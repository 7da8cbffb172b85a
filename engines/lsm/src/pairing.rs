//! The file `log` among the tree's, which says whose tree it is and how much of that log it holds.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use pagewal::{Lsn, Wal};

const NAME: &str = "log";
/// The note of a checkpoint, which says that the log no longer has everything.
const IN_TABLES: &[u8] = b"in tables";

/// Fails unless the tree in `dir`, which may not exist yet, has all that `wal` has let go of, and nothing that
/// `wal` has not got to. Gives how much of the log it has.
pub fn check(dir: &Path, wal: &Wal) -> io::Result<Lsn> {
    let checkpoint = wal.last_checkpoint();
    let text = match fs::read_to_string(dir.join(NAME)) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        text => Some(text?),
    };
    let held = text.as_ref().map(|text| text.trim().split_once(' ').unwrap_or_default());
    let problem = match held
        .map(|(history, end)| (history == wal.history().to_string(), end.parse()))
    {
        _ if !dir.join("current").try_exists()? && is_used(wal)? => {
            "is gone, and the log may lack its keys"
        }
        None => return Ok(checkpoint.lsn),
        Some((_, Err(_))) => "has a damaged file `log`",
        Some((_, Ok(end))) if end > wal.end_lsn() => {
            "is newer than its log, or belongs to another log"
        }
        Some((true, Ok(end))) if end >= checkpoint.lsn => return Ok(end),
        Some((false, Ok(end))) if end >= checkpoint.lsn => {
            "belongs to another log; if that was repaired, restored or promoted, delete the tree's file `log` to accept it"
        }
        Some((true, _)) => "is older than its log, which lacks the keys between",
        Some((false, _)) => "is older than its log, or belongs to another log",
    };
    Err(io::Error::new(ErrorKind::InvalidData, format!("the tree in {dir:?} {problem}")))
}

/// A rebuilt control file has no note, so only a log without records is taken to be new.
fn is_used(wal: &Wal) -> pagewal::Result<bool> {
    Ok(!wal.last_checkpoint().note.is_empty() || wal.replay()?.next_record()?.is_some())
}

/// Stores durably that the tree has all of `wal` before `end`.
pub fn record(dir: &Path, wal: &Wal, end: Lsn) -> io::Result<()> {
    let draft = dir.join("log.new");
    let mut file = File::create(&draft)?;
    writeln!(file, "{} {end}", wal.history()).and_then(|()| file.sync_all())?;
    fs::rename(draft, dir.join(NAME))?;
    // The tree does not make its own directory's name durable either.
    #[cfg(unix)]
    dir.ancestors().take(2).try_for_each(|dir| File::open(dir)?.sync_all())?;
    Ok(())
}

/// Records that, and lets the log go of it.
pub fn checkpoint(dir: &Path, wal: &Wal, end: Lsn) -> io::Result<()> {
    record(dir, wal, end)?;
    Ok(wal.checkpoint_with(end, IN_TABLES)?)
}
