//! Whether a log is locked. It only asks, and never tries the lock, so it makes no writer's open fail.

use std::fs::File;
use std::path::Path;

/// `None` if that cannot be told.
#[cfg(unix)]
pub fn is_running(dir: &Path) -> Option<bool> {
    use rustix::process::{Flock, FlockType, fcntl_getlk};
    // On Linux the lock cannot be asked about, so a writer also leaves a sign on the directory.
    let file =
        match File::open(if cfg!(target_os = "linux") { dir.to_owned() } else { dir.join("lock") })
        {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Some(false),
            file => file.ok()?,
        };
    fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok().map(|holder| holder.is_some())
}

/// A locked file cannot be read here.
#[cfg(windows)]
pub fn is_running(dir: &Path) -> Option<bool> {
    const ERROR_LOCK_VIOLATION: i32 = 33;
    match File::open(dir.join("lock")).and_then(|mut file| std::io::Read::read(&mut file, &mut [0]))
    {
        Ok(_) => Some(false),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Some(false),
        Err(error) => (error.raw_os_error() == Some(ERROR_LOCK_VIOLATION)).then_some(true),
    }
}
