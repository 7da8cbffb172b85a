//! The options, as a mirror takes them.

use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
use crate::store::DirectIo;
use crate::vfs::Dir;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Config {
    pub dirs: [Dir; 2],
    pub timeout: Duration,
    pub promote: bool,
    /// How the halves are read and written while they are made alike at the open.
    pub io: DirectIo,
    pub erases: bool,
    /// Why no log may be created, and no log gain a mirror.
    pub may_create: Result<()>,
    pub may_gain: Result<()>,
}

/// Both by absolute paths. Fails if they are the same.
pub fn halves_in(dir: Dir, mirror: Dir) -> Result<[Dir; 2]> {
    let dirs = [dir.anchored()?, mirror.anchored()?];
    if dirs[0].path != dirs[1].path {
        return Ok(dirs);
    }
    let message = "the mirror is the log's own directory; name one on another disk";
    Err(Error::new(ErrorKind::InvalidOptions, message).in_file(&dirs[1].path))
}
