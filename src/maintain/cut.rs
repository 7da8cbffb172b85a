//! Cutting a closed log at either end. Each cut is one update of the control file, so a crash
//! leaves the old log or the new.

use std::sync::Arc;

use crate::error::Result;
use crate::format::history::History;
use crate::lsn::Lsn;
use crate::read::{Scanner, Verdict};
use crate::recovery::{self, pull_back};
use crate::runtime::Host;
use crate::store::{self, DirectIo, Listing, Lock, Purpose, Segments, Source, Store};
use crate::vfs::{Blocks, Dir};

/// A log that is locked but not running.
pub struct Closed {
    pub store: Store,
    pub source: Arc<Source>,
    pub listing: Listing,
    blocks: Blocks,
}

impl Closed {
    pub fn take(dir: Dir) -> Result<Closed> {
        let dir = dir.anchored()?;
        let dir = dir.clone().creating_with(dir.permissions_of(store::CONTROL));
        Listing::of(&dir)?.expect_log(&dir)?;
        Closed::under(Lock::take(&dir)?)
    }

    pub fn under(lock: Lock) -> Result<Closed> {
        let (listing, blocks) = (Listing::of(&lock.dir)?, lock.blocks()?);
        let store = Store::open(&Host::new(lock.dir.scheduler()), lock)?;
        let files = Segments::new(&store.dir, store.control().layout, DirectIo::Auto, blocks)?;
        Ok(Closed { store, source: Source::new(files, Purpose::Checking), listing, blocks })
    }

    pub fn salvage(&self) -> Arc<Source> {
        Source::new(self.source.files.clone(), Purpose::Salvage)
    }

    /// Makes the control file and its name durable. Call this before a change that does not run
    /// `recovery::settle` first: an earlier run may have updated or replaced the control file only
    /// in the page cache.
    pub fn confirm(&self) -> Result<()> {
        self.store.confirm()?;
        self.store.dir.sync()
    }

    pub fn find_end(&self) -> Result<Verdict> {
        let control = self.store.control();
        let past_cache = control.epoch.pad_unit > 1 && self.blocks.direct_reads_device;
        recovery::find_end(&self.source, &control, &self.listing, past_cache.then_some(self.blocks))
    }

    pub fn new_history(&self) -> History {
        self.store.dir.scheduler().random().into()
    }
}

pub fn truncate(dir: Dir, end: Lsn) -> Result<()> {
    let log = Closed::take(dir)?;
    let (control, verdict) = (log.store.control(), log.find_end()?);
    let check =
        |verdict: Verdict| Scanner::at_boundary(&log.source, &control, (end, verdict.end), true);
    check(verdict)?;
    // `end` is about to be the mark, and an open needs every segment from the mark on to be sound.
    log.source.check_tail(end, control.highest)?;
    log.store.confirm()?;
    check(recovery::settle(&log.source, &control, verdict)?)?;
    log.store.update(|control| pull_back(control, end, log.new_history()))?;
    Ok(())
}

pub fn remove_slot(dir: Dir, name: &str) -> Result<()> {
    let log = Closed::take(dir)?;
    log.confirm()?;
    log.store.update(|control| store::remove_slot(control, name))?;
    Ok(())
}
