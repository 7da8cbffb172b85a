//! Opening a log's files: lock them, create or recover, and begin an epoch. Only a mirror's threads run yet.
//!
//! [`open`] refuses whatever can be refused before it writes anything. [`Site::take`] comes before that, and
//! may already have promoted a half, given a log a mirror, or made two halves alike.

use std::sync::Arc;

use super::settings::Settings;
use super::upgrade::Upgrade;
use crate::codec::Sealer;
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, LogState};
use crate::format::features::Required;
use crate::format::record::Epoch;
use crate::format::segment::SegmentNo;
use crate::lsn::Lsn;
use crate::mirror::{self, Mirror};
use crate::read::Times;
use crate::recovery::{self, Recovery};
use crate::runtime::Host;
use crate::space::{Fill, Prepared, Spares, Supply};
use crate::stats::Counters;
use crate::store::{CONTROL, DirectIo, Listing, Lock, Purpose, Source, Store};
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
    pub sealer: Option<Arc<Sealer>>,
    /// The last segment's header lacks a feature or the key, so appends have to start in the next.
    pub needs_fresh_segment: bool,
    /// Whether a time stamp follows the last record.
    pub is_stamped: bool,
}

/// A log's directory, or both halves of its mirror, once they are locked.
pub struct Site {
    pub lock: Lock,
    pub mirror: Option<Arc<Mirror>>,
}

impl Site {
    pub fn take(dir: Dir, settings: &Settings) -> Result<Site> {
        let Some(other) = &settings.mirror else {
            let lock = lock(&dir.anchored()?, settings)?;
            let is_promoted = settings.promote && mirror::is_half(&lock.dir)?;
            return Ok(Site {
                lock: if is_promoted { mirror::promote(lock)? } else { lock },
                mirror: None,
            });
        };
        let dir = dir.creating_with(settings.file_mode);
        let dirs = mirror::halves_in(dir.clone(), dir.sibling(other))?;
        let mirror = Mirror::open(mirror::Config {
            may_create: settings.check_creatable(&dirs[0]),
            may_gain: Ok(()),
            dirs,
            timeout: settings.mirror_timeout,
            promote: settings.promote,
            // A padded log is judged by what the device holds.
            io: match settings.direct_io {
                DirectIo::Never if !settings.pad_flushes => DirectIo::Never,
                _ => DirectIo::Auto,
            },
            erases: settings.erase_freed,
        })?;
        let lock = lock(&mirror.dir(), settings).inspect_err(|_| mirror.close())?;
        Ok(Site { lock, mirror: Some(mirror) })
    }
}

/// Locks the directory, having made it if a log is to be created.
fn lock(dir: &Dir, settings: &Settings) -> Result<Lock> {
    let dir = &dir.clone().creating_with(dir.permissions_of(CONTROL).or(settings.file_mode));
    if !Listing::of(dir)?.has_log(dir)? {
        settings.check_creatable(dir)?;
        if let Some(blocks) = dir.path.ancestors().find_map(|path| dir.vfs().blocks(path).ok()) {
            settings.fit(dir, &settings.layout(0, blocks.physical), blocks)?;
        }
        dir.create()?;
    }
    Lock::take(dir)
}

pub fn open(
    lock: Lock,
    (settings, upgrade): (&Settings, &Upgrade<'_>),
    host: &Host,
) -> Result<Opened> {
    let scheduler = &host.scheduler;
    let dir = &lock.dir.clone();
    let (listing, blocks) = (Listing::of(dir)?, lock.blocks()?);
    let created = !listing.has_log(dir)?;
    if created {
        settings.check_creatable(dir)?;
        let layout = settings.layout(scheduler.random(), blocks.physical);
        settings.fit(dir, &layout, blocks)?;
        let epoch = Epoch::first_number(scheduler.random());
        let start =
            layout.start_of(SegmentNo::FIRST).max(settings.start_at.align_up(layout.segment_size));
        let mut control = Control::empty(layout, scheduler.random().into(), epoch, start);
        upgrade.begin(&mut control);
        Store::create(&lock, &control)?;
    }

    let store = Store::open(host, lock)?;
    let (found, in_dir) = (store.control(), |error: Error| error.in_file(&dir.path));
    upgrade.check_layer(&found).map_err(in_dir)?;
    let (segments, pad_unit, max_files) = settings.fit(dir, &found.layout, blocks)?;
    let source = Source::new(segments.clone(), Purpose::Running);
    let past_cache = (settings.pad_flushes && found.epoch.pad_unit > 1).then_some(blocks);
    let verdict = recovery::find_end(&source, &found, &listing, past_cache)?;
    settings.check_end(dir, verdict.end)?;
    let keys = upgrade.unlock(&found, verdict.end).map_err(in_dir)?;
    store.confirm()?;
    let verdict = recovery::settle(&source, &found, verdict)?;
    settings.check_end(dir, verdict.end)?;

    let mut next = Control::clone(&found);
    let sealer =
        upgrade.apply(&mut next, verdict.end, keys.as_ref()).map_err(in_dir)?.map(Arc::new);
    let is_stamped =
        settings.time_step.is_none() || find_last_time(&source, &mut next, verdict.end)?;
    let needs_fresh_segment =
        upgrade.required() != Required::NONE && drop_outdated(&source, &mut next, verdict.end)?;
    if next.state == LogState::Backup {
        next.history = scheduler.random().into();
    }
    recovery::begin_epoch(&mut next, verdict.end, pad_unit, LogState::Open)?;
    let control = store.update(|control| {
        *control = next;
        Ok(())
    })?;

    // Two files are the least with which a checkpoint can make room. A full disk may deny them.
    let (counters, spares) =
        (Arc::<Counters>::default(), Spares::new(host, &segments, settings.erase_freed));
    let mut supply =
        Supply::new(&source, spares.clone(), counters.clone(), (&control, &listing), max_files)?;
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
    supply.limit_spares(true);
    // One that stays is tried again by whoever creates its slot.
    listing.requests.iter().for_each(|request| _ = dir.remove(request));
    while spares.tend_one()? {}

    let recovery = Recovery {
        created,
        clean: found.state != LogState::Open,
        end: verdict.end,
        dropped_bytes: verdict.dropped_bytes,
        dropped_records: verdict.dropped_records,
    };
    let pads_too_little = settings.pad_flushes && pad_unit < blocks.physical;
    let caveat = blocks.caveat.or(pads_too_little.then_some(LARGE_BLOCK));
    let store = Arc::new(store);
    Ok(Opened {
        store,
        source,
        supply,
        spares,
        counters,
        recovery,
        caveat,
        sealer,
        needs_fresh_segment,
        is_stamped,
    })
}

/// Has `control` take note of the last stamp, and tells whether nothing follows it.
fn find_last_time(source: &Arc<Source>, control: &mut Control, end: Lsn) -> Result<bool> {
    let last = match (Times { source, epoch: control.epoch, kept: control.first()..end }).last() {
        // Damage below the mark is for a reader to report.
        Err(error) if error.kind() == ErrorKind::Damaged => None,
        last => last?,
    };
    let latest = &mut control.features.latest_time;
    *latest = last.map_or(*latest, |(stamp, _)| stamp.time.max(*latest));
    Ok(end == last.map_or(control.first(), |(_, end)| end))
}

/// If a prepared segment's header does not tell what `control` now has, it lets go of all those past
/// `end`, and says so.
fn drop_outdated(source: &Source, control: &mut Control, end: Lsn) -> Result<bool> {
    for number in control.layout.segment_of(end).through(control.highest) {
        if !source.checked_header(number)?.features.covers(&control.features) {
            control.highest = control.layout.segment_before(end);
            // Their names are about to be given to new files.
            source.close_files();
            return Ok(true);
        }
    }
    Ok(false)
}
