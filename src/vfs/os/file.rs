//! An open file of the real file system.

use std::fs;
use std::io::{self, IoSlice};

use parking_lot::Mutex;

use super::system::{self, PLATFORM};
use super::{drop_cache, family, own_blocks, will_read};
use crate::vfs::{AlignedBuf, File, Identity, LARGEST_BLOCK, OpenMode, SyncKind};

/// The most bytes that are copied together for one write. It is the size of the default ring.
const MOST_JOINED: usize = 8 << 20;

pub struct OsFile {
    file: fs::File,
    has_data_sync: bool,
    /// Where slices are joined, on a system with no vectored write.
    joined: Mutex<AlignedBuf>,
}

impl OsFile {
    pub fn new(file: fs::File, mode: OpenMode) -> OsFile {
        let has_data_sync = mode.write && system::has_data_sync(&file);
        OsFile { file, has_data_sync, joined: Mutex::default() }
    }
}

impl File for OsFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        family::read_at(&self.file, buf, offset).map_err(|error| PLATFORM.classify(error))
    }

    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let written = system::write_vectored_at(&self.file, bufs, offset).unwrap_or_else(|| {
            family::write_at(&self.file, join(bufs, &mut self.joined.lock()), offset)
        });
        written.map_err(|error| PLATFORM.classify(error))
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        PLATFORM.allocate(self.size()?..size, |growth| system::allocate(&self.file, growth))
    }

    fn sync(&self, kind: SyncKind) -> io::Result<()> {
        PLATFORM.sync(kind, self.has_data_sync, |call| system::sync(&self.file, call))
    }

    fn identify(&self) -> io::Result<Identity> {
        family::identify_open(&self.file)
    }

    fn own_blocks(&self) -> io::Result<()> {
        own_blocks(&self.file, self.size()?)
    }

    fn will_read(&self, offset: u64, len: u64) {
        will_read(&self.file, offset, len);
    }

    fn drop_cache(&self) {
        drop_cache(&self.file);
    }
}

/// The bytes for one non-vectored write: all of `bufs`, copied into `space`. If they are too large
/// or memory is short, only the first non-empty slice, which the caller sees as a short write.
fn join<'a>(bufs: &'a [IoSlice<'_>], space: &'a mut AlignedBuf) -> &'a [u8] {
    let first = bufs.iter().find(|buf| !buf.is_empty()).map_or(&[][..], |buf| buf);
    let total = bufs.iter().fold(0, |total: usize, buf| total.saturating_add(buf.len()));
    if total == first.len() || total > MOST_JOINED {
        return first;
    }
    if space.len() < total {
        let Ok(larger) = AlignedBuf::new(total.next_power_of_two(), LARGEST_BLOCK) else {
            return first;
        };
        *space = larger;
    }
    bufs.iter().fold(0, |at, buf| {
        space[at..][..buf.len()].copy_from_slice(buf);
        at + buf.len()
    });
    &space[..total]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_are_joined_into_one_aligned_write_unless_they_are_too_large() {
        let (mut space, large) = (AlignedBuf::default(), vec![7; MOST_JOINED]);
        let slices = [&b""[..], b"ab", b"c", b"def"].map(IoSlice::new);
        let joined = join(&slices, &mut space);
        assert_eq!((joined, joined.as_ptr().addr() as u64 % LARGEST_BLOCK), (&b"abcdef"[..], 0));
        assert_eq!(join(&slices[..3], &mut space), b"abc");
        assert_eq!(join(&slices[..2], &mut space).as_ptr(), slices[1].as_ptr());
        assert_eq!(join(&[IoSlice::new(&large), slices[1]], &mut space).len(), MOST_JOINED);
        assert_eq!(join(&[], &mut space), b"");
    }
}
