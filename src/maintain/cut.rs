//! Cutting a closed log at either end. Each cut is one update of the control file, so a crash leaves
//! the old log or the new.

use std::sync::Arc;

use crate::error::Result;
use crate::format::control::{Control, LogState};
use crate::format::history::History;
use crate::lsn::Lsn;
use crate::read::{self, Verdict};
use crate::store::{self, DirectIo, Listing, Lock, Segments, Store};
use crate::vfs::{Blocks, Dir};
use crate::write::recover;

/// A log that is locked but not running.
pub struct Closed {
    pub store: Store,
    pub segments: Arc<Segments>,
    pub listing: Listing,
    blocks: Blocks,
}

impl Closed {
    pub fn take(dir: Dir) -> Result<Closed> {
        let dir = dir.anchored()?;
        Listing::of(&dir)?.expect_log(&dir)?;
        let lock = Lock::take(&dir)?;
        let (listing, blocks) = (Listing::of(&lock.dir)?, lock.blocks()?);
        let store = Store::open(lock)?;
        let segments = Arc::new(Closed::segments(&store, blocks)?.for_checking());
        Ok(Closed { store, segments, listing, blocks })
    }

    fn segments(store: &Store, blocks: Blocks) -> Result<Segments> {
        Segments::new(&store.dir, store.control().layout, DirectIo::Auto, blocks)
    }

    pub fn salvage(&self) -> Result<Arc<Segments>> {
        Ok(Arc::new(Closed::segments(&self.store, self.blocks)?.for_salvage()))
    }

    /// Comes before a change that recovery does not precede. An earlier run may have made one, or
    /// have replaced the control file, only in the page cache.
    pub fn confirm(&self) -> Result<()> {
        self.store.confirm()?;
        self.store.dir.sync()
    }

    pub fn find_end(&self) -> Result<Verdict> {
        let control = self.store.control();
        let past_cache = control.epoch.pad_unit > 1 && self.blocks.direct_reads_device;
        recover::find_end(
            &self.segments,
            &control,
            &self.listing,
            past_cache.then_some(self.blocks),
        )
    }

    pub fn new_history(&self) -> History {
        self.segments.dir.scheduler().random().into()
    }
}

pub fn truncate(dir: Dir, end: Lsn) -> Result<()> {
    let log = Closed::take(dir)?;
    let (control, verdict) = (log.store.control(), log.find_end()?);
    let check =
        |verdict: Verdict| read::scanner_within(&log.segments, &control, verdict.end, end, true);
    check(verdict)?;
    // `end` is about to be the mark.
    log.segments.check_tail(end, control.highest)?;
    log.store.confirm()?;
    check(recover::settle(&log.segments, &control, verdict)?)?;
    log.store.update(|control| pull_back(control, end, log.new_history()))?;
    Ok(())
}

pub fn remove_slot(dir: Dir, name: &str) -> Result<()> {
    let log = Closed::take(dir)?;
    log.confirm()?;
    log.store.update(|control| store::remove_slot(control, name))?;
    Ok(())
}

/// Ends the log at `end`, in a new epoch and history, with every stored position at or before it.
pub fn pull_back(control: &mut Control, end: Lsn, history: History) -> Result<()> {
    if control.checkpoint > end {
        control.checkpoint = end;
        control.note.clear();
    }
    control.slots.values_mut().for_each(|slot| *slot = end.min(*slot));
    control.history = history;
    recover::begin_epoch(control, end, control.epoch.pad_unit, LogState::Closed)
}
