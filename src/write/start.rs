//! Opening a log: lock, create or recover, and start the background tasks.
//!
//! Whatever can be refused is refused before anything is written.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;

use super::append::headroom;
use super::background::Background;
use super::custody::Custody;
use super::files::Files;
use super::group::Group;
use super::keeper::Keeper;
use super::ring::Ring;
use super::writer::Writer;
use super::{CommitDelay, Log, Recovery, recover};
use crate::error::{Error, ErrorKind, Result};
use crate::events::event;
use crate::format::control::{Control, LogState};
use crate::format::record::HeaderFormat;
use crate::format::segment::{Layout, SegmentNo};
use crate::lsn::Lsn;
use crate::runtime::primitives::AtomicLsn;
use crate::runtime::{Event, Join, Process, Scheduler, Task, Wakers, Watch};
use crate::stats::Counters;
use crate::store::{self, DirectIo, Fill, Listing, Lock, Prepared, Segments, Store, Supply};
use crate::sync::SyncMethod;
use crate::vfs::{AlignedBuf, Blocks, Dir};

pub const DEFAULT_PAGE_SIZE: u64 = 8 << 10;

const LARGE_BLOCK: &str = "the file system's block is larger than the log's page, so padded flushes \
                           can share a block";

/// The options, once they have been checked.
#[derive(Clone, Debug)]
pub struct Settings {
    pub create: bool,
    pub page_size: Option<u64>,
    pub segment_size: u64,
    pub buffer_size: u64,
    pub sync_method: Arc<dyn SyncMethod>,
    pub direct_io: DirectIo,
    pub commit_delay: CommitDelay,
    pub flush_interval: Duration,
    pub max_size: u64,
    pub pad_flushes: bool,
    pub expect_at_least: Lsn,
}

pub fn start(dir: Dir, settings: &Settings) -> Result<(Arc<Log>, Vec<Join>, Recovery)> {
    let dir = dir.anchored()?;
    let scheduler = dir.scheduler();
    let Opened { store, segments, supply, counters, recovery, caveat } =
        open(&dir, settings, &*scheduler)?;
    let (control, end) = (store.control(), recovery.end);
    segments.report_fallback();

    let mut tail = AlignedBuf::new(segments.block as usize, segments.block)?;
    let tail_len = end.offset_in(segments.block) as usize;
    if tail_len > 0 {
        segments.read(end.align_down(segments.block), &mut tail)?;
    }
    let page_size = control.layout.page_size;
    let ring_size = settings.buffer_size.next_power_of_two().max(2 * page_size);
    let (ring, drain) = Ring::new(ring_size as usize, page_size, end, &tail[..tail_len])?;

    // After a checkpoint at the end, all files but the one that holds the end are free.
    let free_files = settings.max_files(&control.layout)? - 1;
    let free_bytes = free_files.saturating_mul(control.layout.segment_size);
    let watch = Arc::new(Watch::new(end, scheduler.clone()));
    let writer_bell = watch.wakers.bell.clone();
    event!(INFO, dir = dir.path, recovery = recovery; "opened the log");
    if recovery.dropped_bytes > 0 {
        event!(WARN, dir = dir.path, bytes = recovery.dropped_bytes; "dropped a torn tail");
    }
    if let Some(caveat) = caveat {
        event!(WARN, dir = dir.path, caveat = caveat; "a sync does less here than it promises");
    }
    let log = Arc::new(Log {
        ring,
        writer: Mutex::new(Writer::new(drain, end, segments.block)?),
        group: Group::new(settings.commit_delay),
        demand: Mutex::default(),
        handovers: Mutex::default(),
        holds: Mutex::default(),
        watch,
        wanted: AtomicLsn::new(end),
        written: AtomicLsn::new(end),
        barrier: AtomicLsn::new(end),
        prepared: AtomicLsn::new(end),
        files: Files::new(control.layout.segment_of(end)),
        custody: Custody::default(),
        process: Process::current(),
        caveat,
        room: Event::default(),
        room_wakers: Wakers::new(writer_bell.clone()),
        writer_bell,
        keeper_bell: Event::default(),
        stopping: AtomicBool::new(false),
        store,
        segments,
        counters,
        method: settings.sync_method.clone(),
        durable: settings.sync_method.guarantee().is_durable(),
        codec: HeaderFormat::new(control.layout.log_id),
        epoch: control.epoch,
        max_batch: free_bytes.saturating_sub(headroom(control.epoch.pad_unit)),
    });

    if let Some((error, _)) = log.open_ahead(Some(supply.usable_end())) {
        return Err(error);
    }

    let tasks: [(&str, Arc<dyn Task>); 2] = [
        ("pagewal-writer", Arc::new(Background::new(log.clone(), settings.flush_interval))),
        ("pagewal-keeper", Arc::new(Keeper::new(log.clone(), supply))),
    ];
    let mut joins = Vec::new();
    for (name, task) in tasks {
        match scheduler.start(name, task) {
            Ok(join) => joins.push(join),
            Err(cause) => {
                let _ = log.close(joins);
                return Err(Error::io("start a thread", cause));
            }
        }
    }
    Ok((log, joins, recovery))
}

struct Opened {
    store: Store,
    segments: Arc<Segments>,
    supply: Supply,
    counters: Arc<Counters>,
    recovery: Recovery,
    caveat: Option<&'static str>,
}

fn open(dir: &Dir, settings: &Settings, scheduler: &dyn Scheduler) -> Result<Opened> {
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

    let store = Store::open(lock)?;
    let found = store.control();
    let (segments, pad_unit, max_files) = settings.fit(dir, &found.layout, blocks)?;
    let past_cache = (settings.pad_flushes && found.epoch.pad_unit > 1).then_some(blocks);
    let verdict = recover::find_end(&segments, &found, &listing, past_cache)?;
    settings.check_end(dir, verdict.end)?;
    store.confirm()?;
    let verdict = recover::settle(&segments, &found, verdict)?;
    settings.check_end(dir, verdict.end)?;
    let control = store.update(|control| {
        if control.state == LogState::Backup {
            control.history = scheduler.random().into();
        }
        recover::begin_epoch(control, verdict.end, pad_unit, LogState::Open)
    })?;

    // Two files are the least with which a checkpoint can make room. A full disk may deny them.
    let counters = Arc::<Counters>::default();
    let mut supply =
        Supply::new(segments.clone(), counters.clone(), &control, &listing, max_files)?;
    let wanted = control.layout.segment_of(verdict.end).next();
    let Prepared { highest, shortage } = supply.prepare(wanted, wanted, Fill::Zeros)?;
    if let Some((error, _)) = shortage.filter(|(error, _)| error.kind() != ErrorKind::Full) {
        return Err(error);
    }
    store.update(|control| {
        control.highest = highest;
        Ok(())
    })?;
    supply.remove_excess_spares();

    let recovery = Recovery {
        created,
        clean: found.state != LogState::Open,
        end: verdict.end,
        dropped_bytes: verdict.dropped_bytes,
        dropped_records: verdict.dropped_records,
    };
    let pads_too_little = settings.pad_flushes && pad_unit < blocks.physical;
    let caveat = blocks.caveat.or(pads_too_little.then_some(LARGE_BLOCK));
    Ok(Opened { store, segments, supply, counters, recovery, caveat })
}

impl Settings {
    fn layout(&self, log_id: u64, physical_block: u64) -> Layout {
        let fitting =
            Some(physical_block).filter(|&size| self.pad_flushes && Layout::is_page_size(size));
        let page_size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE.max(fitting.unwrap_or(0)));
        Layout { log_id, page_size, segment_size: self.segment_size }
    }

    fn check_creatable(&self, dir: &Dir) -> Result<()> {
        if !self.create || self.expect_at_least > Lsn::ZERO {
            return Err(store::no_log(dir));
        }
        self.max_files(&self.layout(0, 0)).map(drop)
    }

    fn check_end(&self, dir: &Dir, end: Lsn) -> Result<()> {
        if end >= self.expect_at_least {
            return Ok(());
        }
        let problem = format!(
            "it ends at {end}, short of the position that it is expected to have; put back the \
             newer log, or start from an older snapshot"
        );
        Err(Error::damaged_with(problem).in_file(&dir.path).at(self.expect_at_least))
    }

    fn max_files(&self, layout: &Layout) -> Result<u64> {
        let files = self.max_size / layout.file_size();
        if files >= 2 {
            return Ok(files);
        }
        let message = format!(
            "`max_size` is {} bytes; raise it to at least two segment files, {} bytes",
            self.max_size,
            2 * layout.file_size()
        );
        Err(Error::new(ErrorKind::InvalidOptions, message))
    }

    /// Checks these settings against a log's own sizes and its device. Gives its files, its pad
    /// unit and its most files.
    fn fit(&self, dir: &Dir, layout: &Layout, blocks: Blocks) -> Result<(Arc<Segments>, u64, u64)> {
        let segments = Segments::new(dir, *layout, self.direct_io, blocks)?;
        let largest = if blocks.has_large_block { layout.page_size } else { u64::MAX };
        let unit = blocks.physical.min(largest).max(segments.block);
        let pad_unit = if self.pad_flushes { unit } else { 1 };
        let obstacle = if !pad_unit.is_power_of_two() || pad_unit > layout.page_size {
            Some(format!("a page size of at least the device's block, {pad_unit} bytes"))
        } else if self.pad_flushes && !blocks.direct_reads_device {
            Some("a file system that can read past the page cache".to_owned())
        } else {
            None
        };
        if let Some(obstacle) = obstacle {
            let message = format!("`pad_flushes` needs {obstacle}; turn it off");
            return Err(Error::new(ErrorKind::Unsupported, message).in_file(&dir.path));
        }
        Ok((Arc::new(segments), pad_unit, self.max_files(layout)?))
    }
}
