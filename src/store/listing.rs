//! Which of a log's files a directory holds, and whether they add up to a log.

use std::collections::BTreeSet;

use super::control_file::{NAME as CONTROL, UNFINISHED_COPY};
use super::requests::Request;
use crate::error::{Error, ErrorKind, Result};
use crate::format::segment::SegmentNo;
use crate::vfs::Dir;

/// The log's files in a directory. Any others are left alone.
#[derive(Default)]
pub struct Listing {
    pub has_control: bool,
    pub is_unfinished_copy: bool,
    pub segments: BTreeSet<SegmentNo>,
    pub requests: Vec<String>,
}

impl Listing {
    /// A directory that does not exist is empty.
    pub fn of(dir: &Dir) -> Result<Listing> {
        let names = dir.list()?.unwrap_or_default();
        Ok(Listing {
            has_control: names.iter().any(|name| name == CONTROL),
            is_unfinished_copy: names.iter().any(|name| name == UNFINISHED_COPY),
            segments: names.iter().filter_map(|name| SegmentNo::parse(name)).collect(),
            requests: names.iter().filter_map(|name| Request::parse(name)).collect(),
        })
    }

    /// Whether the directory holds a log. Segments or an unfinished copy without a control file are
    /// an error rather than `false`, so that no new log is created on top of them.
    pub fn has_log(&self, dir: &Dir) -> Result<bool> {
        if self.has_control || self.segments.is_empty() && !self.is_unfinished_copy {
            return Ok(self.has_control);
        }
        if self.is_unfinished_copy {
            let message = "a backup or restore into this directory did not finish; run it again";
            return Err(Error::new(ErrorKind::NotFound, message).in_file(&dir.path));
        }
        Err(no_control(dir))
    }

    pub fn expect_log(&self, dir: &Dir) -> Result<()> {
        if self.has_log(dir)? { Ok(()) } else { Err(no_log(dir)) }
    }
}

pub fn no_control(dir: &Dir) -> Error {
    let message = "there are segments but no control file; an archive opens only once it is \
                   restored, and a log that lost that file needs `pagewal repair --rebuild-control`";
    Error::new(ErrorKind::Damaged, message).in_file(dir.join(CONTROL))
}

pub fn no_log(dir: &Dir) -> Error {
    Error::new(ErrorKind::NotFound, "there is no log here; check the path").in_file(&dir.path)
}
