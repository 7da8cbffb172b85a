//! Opening a log's files: lock them, create or recover, and begin an epoch. No thread runs yet.
//!
//! Whatever can be refused is refused before anything is written.

use std::sync::Arc;

use super::settings::Settings;
use crate::error::{ErrorKind, Result};
use crate::format::control::{Control, LogState};
use crate::format::segment::SegmentNo;
use crate::recovery::{self, Recovery};
use crate::runtime::Host;
use crate::space::{Fill, Prepared, Spares, Supply};
use crate::stats::Counters;
use crate::store::{Listing, Lock, Purpose, Source, Store};
use crate::vfs::Dir;

const LARGE_BLOCK: &str = "the file system's block is larger than the log's page, so padded flushes \
                           can share a block";

pub struct Opened {
    pub store: Arc<Store>,
    pub source: Arc<Source>,
    pub supply: Supply,
    pub spares: Arc<Spares>,
    pub counters: Arc<Counters>,
    pub recovery: Recovery,
    pub caveat: Option<&'static str>,
}

pub fn open(dir: &Dir, settings: &Settings, host: &Host) -> Result<Opened> {
    let scheduler = &host.scheduler;
    if !Listing::of(dir)?.has_log(dir)? {
        settings.check_creatable(dir)?;
        if let Some(blocks) = dir.path.ancestors().find_map(|path| dir.vfs().blocks(path).ok()) {
            settings.fit(dir, &settings.layout(0, blocks.physical), blocks)?;
        }
        dir.create()?;
    }
    let lock = Lock::take(dir)?;
    let dir = &lock.dir.clone();
    let (listing, blocks) = (Listing::of(dir)?, lock.blocks()?);
    let created = !listing.has_log(dir)?;
    if created {
        settings.check_creatable(dir)?;
        let layout = settings.layout(scheduler.random(), blocks.physical);
        settings.fit(dir, &layout, blocks)?;
        // A random first epoch keeps recovery's search for its bytes from matching common data.
        let epoch = (scheduler.random() >> 34) as u32 | 1 << 30;
        let start = layout.start_of(SegmentNo::FIRST);
        Store::create(&lock, &Control::empty(layout, scheduler.random().into(), epoch, start))?;
    }

    let store = Store::open(host, lock)?;
    let found = store.control();
    let (segments, pad_unit, max_files) = settings.fit(dir, &found.layout, blocks)?;
    let source = Source::new(segments.clone(), Purpose::Running);
    let past_cache = (settings.pad_flushes && found.epoch.pad_unit > 1).then_some(blocks);
    let verdict = recovery::find_end(&source, &found, &listing, past_cache)?;
    settings.check_end(dir, verdict.end)?;
    store.confirm()?;
    let verdict = recovery::settle(&source, &found, verdict)?;
    settings.check_end(dir, verdict.end)?;
    let control = store.update(|control| {
        if control.state == LogState::Backup {
            control.history = scheduler.random().into();
        }
        recovery::begin_epoch(control, verdict.end, pad_unit, LogState::Open)
    })?;

    // Two files are the least with which a checkpoint can make room. A full disk may deny them.
    let (counters, spares) = (Arc::<Counters>::default(), Spares::new(host, &segments));
    let mut supply =
        Supply::new(segments, spares.clone(), counters.clone(), (&control, &listing), max_files)?;
    let wanted = control.layout.segment_of(verdict.end).next();
    let Prepared { highest, shortage } =
        supply.prepare(wanted, wanted, Fill::Zeros, &mut || false)?;
    if let Some((error, _)) = shortage.filter(|(error, _)| error.kind() != ErrorKind::Full) {
        return Err(error);
    }
    store.update(|control| {
        control.highest = highest;
        Ok(())
    })?;
    supply.limit_spares();
    while spares.remove_one() {}

    let recovery = Recovery {
        created,
        clean: found.state != LogState::Open,
        end: verdict.end,
        dropped_bytes: verdict.dropped_bytes,
        dropped_records: verdict.dropped_records,
    };
    let pads_too_little = settings.pad_flushes && pad_unit < blocks.physical;
    let caveat = blocks.caveat.or(pads_too_little.then_some(LARGE_BLOCK));
    Ok(Opened { store: Arc::new(store), source, supply, spares, counters, recovery, caveat })
}
