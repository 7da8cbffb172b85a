//! Locks that exclude every other holder, in this process too, and end with their process.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::at::{At, patiently};
use super::family;
use crate::runtime::Process;

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    Exclusive,
    Shared,
}

#[derive(Debug)]
pub struct Lock {
    file: Arc<File>,
    process: Process,
    is_shown: bool,
    /// Declared after `file`, so that the file is closed before the claim ends and this process may
    /// open it again.
    #[cfg(target_os = "solaris")]
    _claim: Option<claims::Claim>,
}

impl Lock {
    /// Creates the file if need be.
    pub(super) fn file(at: At<'_>, sharing: Sharing) -> io::Result<Lock> {
        let open = || patiently(|| family::open_lock(at.0, at.1));
        #[cfg(target_os = "solaris")]
        let (file, claim) = claims::open(at, open)?;
        #[cfg(not(target_os = "solaris"))]
        let file = open()?;
        patiently(|| set(&file, Some(sharing)))?;
        Ok(Lock {
            file: file.into(),
            process: Process::current(),
            is_shown: false,
            #[cfg(target_os = "solaris")]
            _claim: Some(claim),
        })
    }

    /// `None` where a directory cannot be locked.
    pub fn dir(dir: &Arc<File>) -> io::Result<Option<Lock>> {
        if cfg!(windows) {
            return Ok(None);
        }
        match set(dir, Some(Sharing::Exclusive)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(error),
            Err(_) => Ok(None),
            Ok(()) => {
                super::show_lock(dir, true);
                Ok(Some(Lock {
                    file: dir.clone(),
                    process: Process::current(),
                    is_shown: true,
                    #[cfg(target_os = "solaris")]
                    _claim: None,
                }))
            }
        }
    }
}

impl Drop for Lock {
    /// Unlocks explicitly. Merely closing the file would leave it locked while a child that is
    /// being spawned shares the descriptor, and on Windows for a while after the close. A forked
    /// child does not unlock, because that would end the parent's lock.
    fn drop(&mut self) {
        if self.process.is_current() {
            if self.is_shown {
                super::show_lock(&self.file, false);
            }
            let _ = set(&self.file, None);
        }
    }
}

/// Not `File::try_lock`, which is unsupported on Android.
#[cfg(unix)]
fn set(file: &File, sharing: Option<Sharing>) -> io::Result<()> {
    use rustix::fs::FlockOperation::{NonBlockingLockExclusive, NonBlockingLockShared, Unlock};
    #[cfg(target_os = "solaris")]
    use rustix::fs::fcntl_lock as lock;
    #[cfg(not(target_os = "solaris"))]
    use rustix::fs::flock as lock;

    let operation = match sharing {
        Some(Sharing::Exclusive) => NonBlockingLockExclusive,
        Some(Sharing::Shared) => NonBlockingLockShared,
        None => Unlock,
    };
    Ok(lock(file, operation)?)
}

#[cfg(windows)]
fn set(file: &File, sharing: Option<Sharing>) -> io::Result<()> {
    match sharing {
        Some(Sharing::Exclusive) => Ok(file.try_lock()?),
        Some(Sharing::Shared) => Ok(file.try_lock_shared()?),
        None => file.unlock(),
    }
}

/// Solaris has only locks that belong to a process: the same process can lock a file twice, and
/// closing any descriptor of the file ends both locks. So this module lists the files that the
/// process has locked, and refuses to open them again.
#[cfg(any(target_os = "solaris", test))]
mod claims {
    use parking_lot::Mutex;

    use super::*;

    static CLAIMED: Mutex<Vec<(u128, Process)>> = Mutex::new(Vec::new());

    #[derive(Debug)]
    pub struct Claim(u128);

    pub fn open(at: At<'_>, open: impl Fn() -> io::Result<File>) -> io::Result<(File, Claim)> {
        let mut claimed = CLAIMED.lock();
        claimed.retain(|(_, process)| process.is_current());
        if at.identify().is_ok_and(|file| claimed.iter().any(|(id, _)| *id == file.id)) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let file = open()?;
        let id = family::identify_open(&file)?.id;
        claimed.push((id, Process::current()));
        Ok((file, Claim(id)))
    }

    impl Drop for Claim {
        fn drop(&mut self) {
            CLAIMED.lock().retain(|(id, _)| *id != self.0);
        }
    }

    #[test]
    fn where_locks_belong_to_a_process_a_claimed_file_is_refused_without_being_opened() {
        let dir = tempfile::tempdir().unwrap();
        let (path, other_name) = (dir.path().join("lock"), dir.path().join("./lock"));
        let create = || File::create(&path);
        let first = open(At(family::CWD, &path), create).unwrap();
        let second = open(At(family::CWD, &other_name), || panic!("it was opened"));
        assert_eq!(second.unwrap_err().kind(), io::ErrorKind::WouldBlock);
        drop(first);
        open(At(family::CWD, &other_name), create).unwrap();
    }
}
