//! Builds the parts of an open log from the bottom up, hands each those that it needs, and starts
//! the tasks.

use std::sync::Arc;

use super::background::Background;
use super::close::{Closer, Proxies};
#[cfg(feature = "metrics")]
use super::dashboard::Dashboard;
use super::health::Pulse;
use super::lookup::Lookup;
use super::monitor::Monitor;
use super::open::{Opened, Site, open};
use super::settings::Settings;
use super::upgrade::Upgrade;
use super::usage::Gauge;
use crate::append::{Admission, Appender, Handovers, Line, Stamper};
use crate::codec::{Codec, Decoder};
use crate::custody::Custody;
use crate::error::{Error, ErrorKind, Result};
use crate::flush::{Device, Filler, Flusher, Group, Planner, Writer, headroom};
use crate::format::features::Required;
use crate::format::record::HeaderFormat;
use crate::lsn::Lsn;
use crate::mirror::{Log, Mirror};
use crate::progress::{Fate, Progress};
use crate::recovery::Recovery;
use crate::retention::Retention;
use crate::ring::{Drain, Ring};
use crate::runtime::{Host, Proxy, Task, Threads, Watch, WouldWait, event, report_here};
use crate::space::{Files, Keeper, Reminder, Remover, Space};
use crate::store::Source;
use crate::vfs::{AlignedBuf, Dir};

/// The parts that the public calls go to. Only [`Wal`](crate::Wal) and a layer over it have this, and it
/// has no methods.
#[derive(Clone)]
pub struct Parts {
    pub progress: Arc<Progress>,
    pub appender: Appender,
    pub flusher: Arc<Flusher>,
    pub retention: Arc<Retention>,
    pub lookup: Arc<Lookup>,
    pub closer: Arc<Closer>,
    pub space: Arc<Space>,
    pub gauge: Arc<Gauge>,
    pub pulse: Arc<Pulse>,
    pub reminder: Arc<Reminder>,
    pub proxies: Proxies,
    pub stamper: Option<Stamper>,
    pub mirror: Option<Arc<Mirror>>,
}

/// Also gives what recovery found, and what is known to weaken a sync here.
pub fn start(
    site: impl FnOnce() -> Result<Site>,
    settings: &Settings,
) -> Result<(Parts, Recovery, Option<&'static str>)> {
    let upgrade = Upgrade::new(settings)?;
    let Site { mut lock, mirror } = site()?;
    let host = Host::new(match (lock.dir.scheduler(), &settings.workers) {
        (own, Some(workers)) if own.can_share_threads() => Arc::new(Threads::on(workers)),
        (own, _) => own,
    });
    let watch = Arc::new(Watch::new(&host.scheduler));
    lock.dir = lock.dir.clone().watched_by(&watch);
    let Opened {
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
    } = open(lock, (settings, &upgrade), &host)?;
    let (control, segments, method) = (store.control(), &source.files, &settings.sync_method);
    let (layout, epoch, is_durable) =
        (control.layout, control.epoch, method.guarantee().is_durable());
    segments.report_fallback(&host);
    let (ring, drain) = make_ring(&source, recovery.end, settings)?;
    report_opening(&store.dir, &recovery, caveat);

    let progress = Arc::new(Progress::new(&host, counters, &ring, control.first()));
    let keeper_bell = progress.new_bell();
    let custody = Arc::new(Custody::new(&progress, &store, &source));
    let retention = Arc::new(Retention::new(
        &progress,
        (&store, &source),
        &custody,
        &keeper_bell,
        sealer.clone(),
    ));

    let files = Arc::new(Files::new(&progress, segments, method.write_through(), &keeper_bell));
    files.open_ahead(supply.usable_end()).map_or(Ok(()), |(error, _)| Err(error))?;
    let space = Arc::new(Space::new(&progress, supply.usable_end(), &keeper_bell));
    space.set_reserve(settings.reserve);
    space.set_opening(settings.layer.required != Required::NONE);
    let reminder = Arc::new(Reminder::new(&progress, &retention));
    let remover = Remover::new(&progress, &spares);
    let keeper = Keeper::new(
        (&progress, &retention, &custody),
        (&space, &files, &reminder),
        (supply, &remover),
    );

    let device = Device::new(&progress, (segments, &files), &custody, method)?;
    let output = (Planner { layout, is_durable }, device, epoch.pad_unit);
    let writer = Arc::new(Writer::new(&progress, (&ring, drain), output, &custody));
    let format = HeaderFormat::new(layout.log_id);
    let filler = Filler::new((&progress, &ring, &writer), (format, epoch), is_durable);
    let flusher = Arc::new(Flusher::new(
        (&progress, &writer, &filler),
        (&space, &reminder, settings.max_size),
        Group::new(settings.commit_delay, method.concurrent() && segments.syncs_beside_writes),
        store.dir.path.clone(),
    ));

    // After a checkpoint at the end, all files but the one that holds the end are free.
    let capacity = settings.max_files(&layout)? * layout.segment_size;
    let free_bytes = capacity - layout.segment_size;
    let decoder = Decoder { keyring: sealer.as_ref().map(|sealer| sealer.keyring.clone()) };
    let codec = Codec::new(
        (free_bytes.saturating_sub(headroom(epoch.pad_unit)), settings.reserve),
        settings.compression,
        sealer,
    );
    let line = Line::new(&progress, &writer.bell);
    let admission =
        Admission::new((&progress, &ring), (&space, writer.clone()), line, epoch.pad_unit);
    let admission = Arc::new(admission);
    let handovers =
        Arc::new(Handovers::new(&progress, (&codec, &admission, &filler), &writer.bell));
    let stamper = settings.time_step.map(|step| {
        Stamper::new((&progress, &retention), (&admission, &filler, &flusher), step, is_stamped)
    });
    let appender = Appender::new(host.process, (codec, &admission, filler), &handovers);

    let background = Background::new(
        (&progress, &space, &reminder),
        (&flusher, &writer),
        (&admission, &handovers),
        settings.flush_interval,
    );
    let would_wait = would_wait(&progress, &flusher, &retention);
    let proxies = Proxies::new(|| Proxy::new(&host, &would_wait));
    let lookup = Lookup::new(&progress, (&store, &source), (&flusher, decoder), &proxies.reads);
    let lookup = Arc::new(lookup);
    let limit = (settings.max_size < u64::MAX).then_some(capacity);
    let gauge = Arc::new(Gauge::new((&progress, &retention), (&space, &spares), limit));
    let pulse =
        Arc::new(Pulse::new((&progress, &space, mirror.clone()), &watch, settings.stall_after));
    #[cfg(feature = "metrics")]
    let dashboard =
        Dashboard::new(&progress, &retention, (&gauge, mirror.clone()), &store.dir.path);
    let publish = Box::new(move |_health: &_| {
        #[cfg(feature = "metrics")]
        dashboard.publish(_health);
    });
    let monitor = Monitor::start((&progress, &pulse), publish, store.dir.path.clone());
    let closer = Arc::new(Closer::new(
        (&progress, &flusher, &writer),
        (&retention, &custody, remover),
        (&store, &source),
        (stamper.clone(), proxies.clone(), monitor),
    ));

    let start = |name, task: Box<dyn Task>| {
        let join = host.scheduler.start(name, task);
        join.map(|join| closer.add_task(join)).map_err(|cause| Error::io("start a thread", cause))
    };
    let run = || {
        if let Some(mirror) = &mirror {
            source.mender.get_or_init(|| mirror.mender());
            let (progress, retention) = (progress.clone(), Arc::downgrade(&retention));
            let log = Log::Running { progress, retention, watch, files: Arc::downgrade(segments) };
            mirror.serve(log, layout)?;
        }
        start("pagewal-writer", Box::new(background))?;
        start("pagewal-keeper", Box::new(keeper))?;
        if needs_fresh_segment {
            // Only a header's worth of padding can be too much for a full log, which still has to open.
            let padded = appender.finish_segment(layout.segment_size, 0);
            padded.err().filter(|error| error.kind() != ErrorKind::Full).map_or(Ok(()), Err)?;
        }
        stamper.iter().for_each(|stamper| _ = stamper.catch_up(Fate::Closing));
        if progress.head() > recovery.end {
            // So that the end is at rest, and is what the first append follows.
            flusher.flush_now(progress.head())?;
            ring.follow_padding();
        }
        stamper.clone().map_or(Ok(()), |stamper| start("pagewal-clock", Box::new(stamper)))
    };
    run().inspect_err(|_| _ = closer.close())?;
    Ok((
        Parts {
            progress,
            appender,
            flusher,
            retention,
            lookup,
            closer,
            space,
            gauge,
            pulse,
            reminder,
            proxies,
            stamper,
            mirror,
        },
        recovery,
        caveat,
    ))
}

/// Whether a call would have to wait for one that is under way, which only a simulation asks.
fn would_wait(
    progress: &Arc<Progress>,
    flusher: &Arc<Flusher>,
    retention: &Arc<Retention>,
) -> WouldWait {
    let (progress, flusher, retention) = (progress.clone(), flusher.clone(), retention.clone());
    Arc::new(move || {
        let is_filling = progress.is_filling();
        retention.is_updating() || !progress.is(Fate::Failed) && (flusher.is_busy() || is_filling)
    })
}

/// A ring that goes on at `end`. It starts with the log's last block, which will be written again.
fn make_ring(source: &Source, end: Lsn, settings: &Settings) -> Result<(Arc<Ring>, Drain)> {
    let (block, page_size) = (source.files.block, source.files.layout.page_size);
    let mut tail = AlignedBuf::new(block as usize, block)?;
    source.read_until(end.align_down(block), &mut tail, end)?;
    let size = settings.buffer_size.next_power_of_two().max(2 * page_size);
    Ring::new(size as usize, (page_size, block), end, &tail[..end.offset_in(block) as usize])
}

fn report_opening(dir: &Dir, recovery: &Recovery, caveat: Option<&'static str>) {
    let dir = &dir.path;
    report_here(event!(INFO, dir = dir, recovery = recovery; "opened the log"));
    if recovery.dropped_bytes > 0 {
        report_here(event!(WARN, dir = dir, bytes = recovery.dropped_bytes; "dropped a torn tail"));
    }
    if let Some(caveat) = caveat {
        report_here(
            event!(WARN, dir = dir, caveat = caveat; "a sync does less here than it promises"),
        );
    }
}
