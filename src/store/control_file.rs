//! The control file's two copies. At every moment at least one is whole and durable, and holds a
//! state no older than the last one that was acted on.

use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::control::{COPY_OFFSETS, Control};
use crate::format::{Flaw, SEALED_SIZE};
use crate::vfs::{Dir, File, OpenMode, SyncKind, transfer};

pub const NAME: &str = "control";
pub const DRAFT: &str = "control.new";
pub const UNFINISHED_COPY: &str = "control.copying";
/// No writer starts from here, so none lives to write a number that makes its copy invalid.
const SEQUENCE_LIMIT: u64 = 1 << 62;

pub struct ControlFile {
    file: Box<dyn File>,
    path: PathBuf,
    /// Each copy's sequence number; `None` if it is invalid.
    sequences: [Option<u64>; 2],
    /// The copies differ, so the newer may be in the page cache only.
    half_written: bool,
}

pub fn create(dir: &Dir, draft: &str, control: &Control) -> Result<()> {
    // Written in full, so that no later update needs space.
    let mut bytes = vec![0; COPY_OFFSETS[1] as usize + SEALED_SIZE];
    for (sequence, offset) in (1..).zip(COPY_OFFSETS) {
        bytes[offset as usize..][..SEALED_SIZE].copy_from_slice(&control.encode(sequence));
    }
    let file = dir.open(draft, OpenMode::CREATE)?;
    write_synced(&*file, &dir.join(draft), &bytes, 0, SyncKind::Full)?;
    drop(file);
    dir.rename(draft, NAME)
}

fn write_synced(file: &dyn File, path: &Path, bytes: &[u8], at: u64, sync: SyncKind) -> Result<()> {
    transfer::write_all(file, [bytes], at, 1).context("write the control file", path)?;
    file.sync(sync).context("sync the control file", path)
}

impl ControlFile {
    pub fn open(dir: &Dir) -> Result<(ControlFile, Control)> {
        let (file, path) = (dir.open(NAME, OpenMode::WRITE)?, dir.join(NAME));
        let (sequences, half_written, control) = read(&*file, &path)?;
        if sequences.into_iter().flatten().any(|sequence| sequence >= SEQUENCE_LIMIT) {
            let message =
                "the log has used up its sequence numbers; copy its records into a new one";
            return Err(Error::new(ErrorKind::Unsupported, message).in_file(path));
        }
        Ok((ControlFile { file, path, sequences, half_written }, control))
    }

    /// Finishes the update that gave `control`, if a crash interrupted it.
    pub fn confirm(&mut self, control: &Control) -> Result<()> {
        if self.half_written { self.write(control) } else { Ok(()) }
    }

    /// An invalid copy goes first, else the newest: it may be in the page cache only, and then the
    /// other is the only one on disk.
    pub fn write(&mut self, control: &Control) -> Result<()> {
        let first = match self.sequences {
            [None, _] => 0,
            [_, None] => 1,
            [Some(left), Some(right)] => usize::from(right > left),
        };
        for copy in [first, 1 - first] {
            let sequence = self.sequences.into_iter().flatten().fold(0, u64::max) + 1;
            let block = control.encode(sequence);
            write_synced(&*self.file, &self.path, &block, COPY_OFFSETS[copy], SyncKind::Data)?;
            self.sequences[copy] = Some(sequence);
        }
        self.half_written = false;
        Ok(())
    }
}

/// Reads without the lock. A writer can be in one copy and then the other, so both may look torn.
pub fn read_control(dir: &Dir) -> Result<Control> {
    let (file, path) = (dir.open(NAME, OpenMode::READ)?, dir.join(NAME));
    let mut result = read(&*file, &path);
    for _ in 0..3 {
        result = result.or_else(|error| match error.kind() {
            ErrorKind::Damaged => read(&*file, &path),
            _ => Err(error),
        });
    }
    result.map(|(.., control)| control)
}

/// Gives the sequence numbers, whether two valid copies differ, and the newer one.
///
/// A copy that cannot be read is an error rather than invalid: it may be the newer one.
fn read(file: &dyn File, path: &Path) -> Result<([Option<u64>; 2], bool, Control)> {
    let copy = |offset| {
        let mut block = [0; SEALED_SIZE];
        let decoded = match transfer::read_all(file, &mut block, offset, 1) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(Flaw::Invalid("the control file is too short"))
            }
            read => {
                read.context("read the control file", path).map(|()| Control::decode(&block))?
            }
        };
        match decoded {
            Err(flaw @ Flaw::Unknown(_)) => Err(Error::from(flaw).in_file(path).at_offset(offset)),
            decoded => Ok(decoded),
        }
    };
    let copies = [copy(COPY_OFFSETS[0])?, copy(COPY_OFFSETS[1])?];
    let sequences = copies.each_ref().map(|copy| copy.as_ref().ok().map(|(sequence, _)| *sequence));
    let differ = matches!(&copies, [Ok((_, left)), Ok((_, right))] if left != right);
    let [left, right] = copies;
    let newest = if sequences[1] > sequences[0] { right } else { left };
    let (_, control) = newest.map_err(|flaw| {
        let advice = "no repair rebuilds a control file, so restore a backup or an archive";
        let error = match flaw {
            Flaw::Invalid(problem) => Error::damaged_with(format_args!("{problem}; {advice}")),
            Flaw::Unknown(_) => flaw.into(),
        };
        error.in_file(path).at_offset(0)
    })?;
    Ok((sequences, differ, control))
}
