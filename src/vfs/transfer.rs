//! Whole reads and writes on top of calls that may be short or interrupted.
//!
//! After a short transfer these go on from a multiple of `align`, as direct I/O requires, and they
//! give up rather than spin on a file that makes no progress.

use std::io::{self, IoSlice};

use super::File;

const MAX_STALLS: u32 = 100;

/// Writes all of `bufs` at `offset`.
pub fn write_all<const N: usize>(
    file: &dyn File,
    bufs: [&[u8]; N],
    offset: u64,
    align: u64,
) -> io::Result<()> {
    let total = bufs.iter().map(|buf| buf.len()).sum();
    repeat(total, align, |done| {
        let mut slices = [IoSlice::new(&[]); N];
        let (mut count, mut skip) = (0, done);
        for buf in bufs {
            if skip < buf.len() {
                slices[count] = IoSlice::new(&buf[skip..]);
                count += 1;
            }
            skip = skip.saturating_sub(buf.len());
        }
        slices[..count].iter().for_each(|slice| check_aligned(slice, offset + done as u64, align));
        file.write_at(&slices[..count], offset + done as u64)
    })
}

/// Fills `buf` from `offset`. Past the end of the file it fails with `UnexpectedEof`.
pub fn read_all(file: &dyn File, buf: &mut [u8], offset: u64, align: u64) -> io::Result<()> {
    repeat(buf.len(), align, |done| {
        check_aligned(&buf[done..], offset + done as u64, align);
        match file.read_at(&mut buf[done..], offset + done as u64)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            count => Ok(count),
        }
    })
}

/// Catches a misaligned request in debug builds. The system would not expose it: some accept one,
/// and on the others the refusal would be mistaken for a lack of direct I/O.
fn check_aligned(buf: &[u8], offset: u64, align: u64) {
    let (address, len) = (buf.as_ptr().addr() as u64, buf.len() as u64);
    debug_assert!((address | len | offset).is_multiple_of(align), "a direct request is misaligned");
}

fn repeat(
    total: usize,
    align: u64,
    mut transfer: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    let (mut done, mut stalls) = (0, 0);
    while done < total {
        let progress = match transfer(done) {
            Ok(count) => count - count % align as usize,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
            Err(error) => return Err(error),
        };
        done += progress;
        stalls = if progress == 0 { stalls + 1 } else { 0 };
        if stalls > MAX_STALLS {
            return Err(io::Error::new(io::ErrorKind::WriteZero, "the file makes no progress"));
        }
    }
    Ok(())
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::vfs::{AlignedBuf, OpenMode, OsVfs, Vfs};

    #[test]
    fn a_misaligned_address_length_or_offset_is_caught_where_the_system_would_take_it() {
        let dir = tempfile::tempdir().unwrap();
        let file = OsVfs.open(&dir.path().join("file"), OpenMode::CREATE).unwrap();
        let mut memory = AlignedBuf::new(1024, 512).unwrap();
        for (range, offset, is_caught) in
            [(0..1024, 0, false), (1..513, 0, true), (0..513, 0, true), (0..512, 1, true)]
        {
            let buf = &mut memory[range];
            let write = || write_all(&*file, [buf], offset, 512).unwrap_or(());
            assert_eq!(catch_unwind(AssertUnwindSafe(write)).is_err(), is_caught);
            let read = || read_all(&*file, buf, offset, 512).unwrap_or(());
            assert_eq!(catch_unwind(AssertUnwindSafe(read)).is_err(), is_caught);
        }
    }
}
