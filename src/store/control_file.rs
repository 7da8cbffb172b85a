//! The control file's two copies. At every moment at least one is whole and durable, and holds a
//! state no older than the last one that was acted on. A mirror's half keeps its file `mirror` the same way.

use std::io::{self, ErrorKind::UnexpectedEof};
use std::marker::PhantomData;
use std::path::Path;

use super::unreadable;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::format::control::{COPY_OFFSETS, Control, FILE_SIZE};
use crate::format::half::HalfFile;
use crate::format::{CHECKSUMMED_SIZE, Flaw};
use crate::runtime::DiskCall;
use crate::vfs::{Dir, File, Identity, OpenMode, SyncKind, transfer};

pub const NAME: &str = "control";
pub const DRAFT: &str = "control.new";
pub const HALF: &str = "mirror";
pub const UNFINISHED_COPY: &str = "control.copying";
/// A log whose sequence number has reached this is not opened for writing. No writer then runs long
/// enough to reach 2^63, which would make a copy invalid.
const SEQUENCE_LIMIT: u64 = 1 << 62;

/// A state that is kept in two copies.
pub trait Kept: Sized + PartialEq {
    const NAME: &str;
    /// What to do if both are bad.
    const ADVICE: &str;

    fn encode(&self, sequence: u64) -> [u8; CHECKSUMMED_SIZE];
    fn decode(block: &[u8; CHECKSUMMED_SIZE]) -> Result<(u64, Self), Flaw>;
}

impl Kept for Control {
    const NAME: &str = NAME;
    const ADVICE: &str =
        "make a new one from the segments, with `pagewal repair --rebuild-control`";

    fn encode(&self, sequence: u64) -> [u8; CHECKSUMMED_SIZE] {
        self.encode(sequence)
    }

    fn decode(block: &[u8; CHECKSUMMED_SIZE]) -> Result<(u64, Control), Flaw> {
        Control::decode(block)
    }
}

impl Kept for HalfFile {
    const NAME: &str = HALF;
    const ADVICE: &str = "that makes this half count as missing";

    fn encode(&self, sequence: u64) -> [u8; CHECKSUMMED_SIZE] {
        self.encode(sequence)
    }

    fn decode(block: &[u8; CHECKSUMMED_SIZE]) -> Result<(u64, HalfFile), Flaw> {
        HalfFile::decode(block)
    }
}

pub struct ControlFile<T = Control> {
    kept: PhantomData<T>,
    file: Box<dyn File>,
    dir: Dir,
    copies: Copies,
    /// The file's identity when it was last known to hold the state that this log wrote or read.
    identity: Option<Identity>,
}

/// The condition of the two copies.
struct Copies {
    /// Each copy's sequence number; `None` if it is invalid.
    sequences: [Option<u64>; 2],
    /// The copies differ, so the newer may be in the page cache only.
    half_written: bool,
    /// The error, if one copy is on a block that cannot be read.
    unreadable: Option<Error>,
}

/// Writes a whole control file under the name `draft`.
pub fn write_draft(dir: &Dir, draft: &str, control: &impl Kept) -> Result<()> {
    // Written in full, so that no later update needs space.
    let mut bytes = vec![0; FILE_SIZE as usize];
    for (sequence, offset) in (1..).zip(COPY_OFFSETS) {
        bytes[offset as usize..][..CHECKSUMMED_SIZE].copy_from_slice(&control.encode(sequence));
    }
    let file = dir.open(draft, OpenMode::CREATE)?;
    write_synced(&*file, (dir, draft), &bytes, 0, SyncKind::Full)
}

fn write_synced(
    file: &dyn File,
    (dir, name): (&Dir, &str),
    bytes: &[u8],
    at: u64,
    sync: SyncKind,
) -> Result<()> {
    let path = dir.join(name);
    let written = dir.watched(DiskCall::WriteControl, || transfer::write_all(file, [bytes], at, 1));
    written.context("write the control file", &path)?;
    dir.watched(DiskCall::SyncControl, || file.sync(sync)).context("sync the control file", &path)
}

/// Puts a new file in the place of any that there is, durably.
pub fn replace_kept<T: Kept>(dir: &Dir, state: &T) -> Result<()> {
    let draft = format!("{}.new", T::NAME);
    dir.remove(&draft)?;
    write_draft(dir, &draft, state)?;
    dir.rename(&draft, T::NAME)?;
    dir.sync()
}

impl<T: Kept> ControlFile<T> {
    pub fn open(dir: &Dir) -> Result<(ControlFile<T>, T)> {
        let (file, path) = (dir.open(T::NAME, OpenMode::WRITE)?, dir.join(T::NAME));
        let identity = dir.is_held().then(|| file.identify().ok()).flatten();
        let (copies, control) = read(&*file, &path)?;
        if copies.sequences.into_iter().flatten().any(|sequence| sequence >= SEQUENCE_LIMIT) {
            let message =
                "the log has used up its sequence numbers; copy its records into a new one";
            return Err(Error::new(ErrorKind::Unsupported, message).in_file(path));
        }
        Ok((ControlFile { kept: PhantomData, file, dir: dir.clone(), copies, identity }, control))
    }

    /// `None` if the file system cannot tell.
    pub fn id(&self) -> Option<u128> {
        self.identity.map(|file| file.id)
    }

    /// Those of the two copies; `None` for one that is invalid.
    pub fn sequences(&self) -> [Option<u64>; 2] {
        self.copies.sequences
    }

    /// Whether both copies hold the state, in a file that can be written in place.
    pub fn is_settled(&self) -> bool {
        !self.copies.half_written && !self.sequences().contains(&None) && !self.needs_replacing()
    }

    fn identify(&self) -> Option<Identity> {
        self.identity.and_then(|before| self.file.identify().ok().or(Some(before)))
    }

    /// Whether the file must be replaced rather than written in place. Writing to a linked file
    /// would change another log too. Writing to an unreadable block may fail, and the copy there,
    /// which may be the newer one, could become readable again later.
    pub fn needs_replacing(&self) -> bool {
        self.copies.unreadable.is_some() || self.dir.is_linked(T::NAME)
    }

    /// Fails if someone else has written a different valid state into the file. A file that is only
    /// damaged passes, because the next update mends it, whereas stopping now could leave a log
    /// that does not open.
    pub fn check_unchanged(&mut self, control: &T) -> Result<()> {
        let identity = self.identify();
        if identity == self.identity {
            return Ok(());
        }
        let path = self.dir.join(T::NAME);
        let Ok((copies, found)) = read::<T>(&*self.file, &path) else { return Ok(()) };
        let mut sequences = copies.sequences.into_iter().zip(self.copies.sequences);
        if found == *control && sequences.all(|(found, own)| found.is_none() || found == own) {
            self.identity = identity;
            return Ok(());
        }
        Err(Error::taken("the control file", "overwritten").in_file(path))
    }

    /// Finishes the update that gave `control`, if a crash interrupted it.
    pub fn confirm(&mut self, control: &T) -> Result<()> {
        // A full disk is no reason to fail here. A hole between the copies is never written, and if
        // a copy's block is shared with a clone, the write to that block reports the lack of space.
        match self.file.own_blocks().context("allocate the control file", &self.dir.join(T::NAME)) {
            Err(error) if error.kind() != ErrorKind::Full => Err(error),
            _ if self.copies.half_written => self.write(control),
            _ => Ok(()),
        }
    }

    /// Writes and syncs one copy, then the other. An invalid copy goes first. If both are valid,
    /// the newer goes first: it may be in the page cache only, and then the older is the only one
    /// on disk.
    pub fn write(&mut self, control: &T) -> Result<()> {
        let (name, sequences) = ((&self.dir, T::NAME), &mut self.copies.sequences);
        let first = match *sequences {
            [None, _] => 0,
            [_, None] => 1,
            [Some(left), Some(right)] => usize::from(right > left),
        };
        for copy in [first, 1 - first] {
            let sequence = sequences.iter().flatten().max().unwrap_or(&0) + 1;
            let block = control.encode(sequence);
            write_synced(&*self.file, name, &block, COPY_OFFSETS[copy], SyncKind::Data)?;
            sequences[copy] = Some(sequence);
        }
        (self.copies.half_written, self.identity) = (false, self.identify());
        Ok(())
    }
}

pub fn read_control(dir: &Dir) -> Result<Control> {
    read_kept(dir)
}

/// Reads the file without the directory's lock. A live writer can overlap the read of one
/// copy and then the read of the other, so that both look torn. Damage is therefore retried.
pub fn read_kept<T: Kept>(dir: &Dir) -> Result<T> {
    let (file, path) = (dir.open(T::NAME, OpenMode::READ)?, dir.join(T::NAME));
    let mut result = read(&*file, &path);
    for _ in 0..3 {
        result = result.or_else(|error| match error.kind() {
            ErrorKind::Damaged => read(&*file, &path),
            _ => Err(error),
        });
    }
    result.map(|(.., control)| control)
}

/// The damage, if one of the copies is on an unreadable block.
pub fn unreadable_copy(dir: &Dir) -> Result<Option<Error>> {
    match read::<Control>(&*dir.open(NAME, OpenMode::READ)?, &dir.join(NAME)) {
        Ok((copies, _)) => Ok(copies.unreadable),
        // The caller has already read a valid copy, so a live writer must have overlapped both
        // reads.
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
        Err(error) => Err(error),
    }
}

/// Returns the newer valid copy. A failed read is an error, since that copy may be the newer one.
/// The exception is a block that stays unreadable, whose copy counts as invalid. That is safe
/// because no state is acted on until both copies hold it.
fn read<T: Kept>(file: &dyn File, path: &Path) -> Result<(Copies, T)> {
    let mut read = |block: &mut [u8], offset| {
        let read = transfer::read_all(file, block, offset, 1);
        read.context("read the control file", path).map_err(|error| error.at_offset(offset))
    };
    let mut damage = None;
    let mut copy = |offset| {
        let mut block = [0; CHECKSUMMED_SIZE];
        let decoded = match read(&mut block, offset) {
            Ok(()) => T::decode(&block),
            Err(error) if unreadable::is_suspect(&error) => {
                let again = unreadable::read_again(&mut read, (&mut block, offset), COPY_OFFSETS);
                damage = Some(again.err().filter(Error::is_unreadable).ok_or(error)?.into_damage());
                Err(Flaw::Invalid("one copy in the control file is unreadable, and the other bad"))
            }
            Err(error) if error.io_error().map(io::Error::kind) == Some(UnexpectedEof) => {
                Err(Flaw::Invalid("the control file is too short"))
            }
            Err(error) => return Err(error),
        };
        match decoded {
            Err(flaw @ Flaw::Unknown(_)) => Err(Error::from(flaw).in_file(path).at_offset(offset)),
            decoded => Ok(decoded),
        }
    };
    let copies = [copy(COPY_OFFSETS[0])?, copy(COPY_OFFSETS[1])?];
    let sequences = copies.each_ref().map(|copy| copy.as_ref().ok().map(|(sequence, _)| *sequence));
    let half_written = matches!(&copies, [Ok((_, left)), Ok((_, right))] if left != right);
    let [left, right] = copies;
    let newest = if sequences[1] > sequences[0] { right } else { left };
    let (_, control) = newest.map_err(|flaw| {
        let advice = T::ADVICE;
        let error = match flaw {
            Flaw::Invalid(problem) => Error::damaged_with(format_args!("{problem}; {advice}")),
            _ => flaw.into(),
        };
        error.in_file(path).at_offset(0)
    })?;
    Ok((Copies { sequences, half_written, unreadable: damage }, control))
}
