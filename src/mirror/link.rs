//! One half while it is locked: its directory, its open files and its rank.
//!
//! Whatever may still write to the half holds the link, so the lock lasts until all such calls have returned.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::table::Side;
use crate::error::{Error, ErrorKind, Result};
use crate::format::half::{HalfFile, Rank};
use crate::format::segment::Layout;
use crate::retention::Hold;
use crate::runtime::Moment;
use crate::store::{self, ControlFile, DirectIo, Lock, Purpose, Segments, Source};
use crate::vfs::{Blocks, Dir, File, is_out_of_descriptors};

pub struct Link {
    pub place: Place,
    /// By the number of the mirror's handle. They are closed before the lock is.
    pub files: Mutex<BTreeMap<u64, Arc<dyn File>>>,
    /// The id that each file had when it was first seen, by the number of its node.
    pub ids: Mutex<BTreeMap<u64, u128>>,
    /// Shared by the log's writes and syncs. Healing takes it where a write and a sync must not overlap.
    pub traffic: RwLock<()>,
    /// Held from reading a block of this half to writing it back.
    pub healing: Mutex<()>,
    /// That write-back. It is taken away when the half leaves, since it may never end.
    pub write_back: Mutex<Option<WriteBack>>,
    /// Held while a running mirror writes the file `mirror`.
    pub ranking: Mutex<()>,
    lock: Mutex<Lock>,
}

pub struct WriteBack {
    pub since: Moment,
    pub hold: Option<Hold>,
}

/// What it takes to read a half. It keeps no lock.
#[derive(Clone)]
pub struct Place {
    pub dir: Dir,
    pub blocks: Blocks,
}

impl Place {
    pub fn source(&self, layout: Layout, io: DirectIo, purpose: Purpose) -> Result<Arc<Source>> {
        Ok(Source::new(Segments::new(&self.dir, layout, io, self.blocks)?, purpose))
    }
}

impl Link {
    pub fn new(lock: Lock) -> Result<Arc<Link>> {
        let place = Place { dir: lock.dir.clone(), blocks: lock.blocks()? };
        let (files, ids, traffic, healing, write_back, ranking) = Default::default();
        Ok(Arc::new(Link {
            place,
            files,
            ids,
            traffic,
            healing,
            write_back,
            ranking,
            lock: Mutex::new(lock),
        }))
    }

    /// For a link that nobody else has yet.
    pub fn into_lock(self: Arc<Link>) -> Lock {
        Arc::into_inner(self).expect("it is not shared").lock.into_inner()
    }

    pub fn dir(&self) -> &Dir {
        &self.place.dir
    }

    /// Fails if someone has moved, deleted or replaced the directory, or has taken its lock.
    pub fn check(&self) -> Result<()> {
        self.dir().check_in_place()?;
        self.lock.try_lock().map_or(Ok(()), |mut lock| lock.renew())
    }

    /// Writes the file `mirror` again if it is missing or damaged, and `rank` gives what belongs there. That
    /// is asked under the lock, so that it cannot undo a later rank.
    pub fn mend_rank(&self, partner: &Path, rank: impl FnOnce() -> Option<Rank>) -> Result<()> {
        let _ranking = self.ranking.lock();
        let is_sound = ControlFile::<HalfFile>::open(self.dir()).is_ok_and(|it| it.0.is_settled());
        rank().filter(|_| !is_sound).map_or(Ok(()), |rank| store_rank(self.dir(), rank, partner))
    }

    /// Finishes storing the rank that was read, if a crash interrupted that.
    pub fn confirm_rank(&self, partner: &Path) -> Result<()> {
        let (file, half) = ControlFile::<HalfFile>::open(self.dir())?;
        if !file.is_settled() || Path::new(&half.partner) != partner {
            drop(file);
            store_rank(self.dir(), half.rank, partner)?;
        }
        self.dir().sync()
    }
}

/// Makes `rank` durable in a locked directory. Where the file exists, that takes no space.
pub fn store_rank(dir: &Dir, rank: Rank, partner: &Path) -> Result<()> {
    let half = HalfFile { rank, partner: partner.to_string_lossy().into_owned() };
    match ControlFile::<HalfFile>::open(dir) {
        Ok((mut file, _)) if !file.needs_replacing() => return file.write(&half),
        Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
        _ => {}
    }
    store::replace_kept(dir, &half)
}

/// The half whose file `error` names, unless it is the process that is short of something.
pub fn at_fault(dirs: &[Dir; 2], error: &Error) -> Option<Side> {
    let path = error.path().filter(|_| !error.io_error().is_some_and(is_out_of_descriptors))?;
    let side_of = |path: &Path| dirs.iter().position(|dir| dir.path == path);
    side_of(path).or_else(|| side_of(path.parent()?))
}
