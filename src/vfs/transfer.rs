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
        file.write_at(&slices[..count], offset + done as u64)
    })
}

/// Fills `buf` from `offset`. Past the end of the file it fails with `UnexpectedEof`.
pub fn read_all(file: &dyn File, buf: &mut [u8], offset: u64, align: u64) -> io::Result<()> {
    repeat(buf.len(), align, |done| match file.read_at(&mut buf[done..], offset + done as u64)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        count => Ok(count),
    })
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
