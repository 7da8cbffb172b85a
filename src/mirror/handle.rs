//! An open mirror: its parts put together, and what the log asks of it besides its directory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::config::{Config, DEFAULT_TIMEOUT, halves_in};
use super::device::Device;
use super::heal::{Healer, Scrubbed};
use super::lanes::Lanes;
use super::names::Names;
use super::opening::{self, Opened};
use super::pair::{Pair, State};
use super::served::{Log, Served};
use super::status::{Half, HalfState};
use super::table::{Change, Phase};
use super::tender::Charge;
use super::twin::Twin;
use crate::error::{Error, ErrorKind, Result};
use crate::format::half::Standing;
use crate::format::segment::Layout;
use crate::lsn::Lsn;
use crate::read;
use crate::store::{self, DirectIo, Mender, Purpose, Request};
use crate::vfs::{Dir, Vfs};

pub struct Mirror {
    twin: Arc<Twin>,
    served: Arc<Served>,
    erases: bool,
    is_gaining: bool,
}

impl Mirror {
    /// The halves stay locked until [`close`](Self::close), or until the lock on [`dir`](Self::dir) is dropped.
    pub fn open(config: Config) -> Result<Arc<Mirror>> {
        let scheduler = config.dirs[0].scheduler();
        let lanes = config.dirs.each_ref().map(|dir| Lanes::new(&scheduler, &dir.path));
        let opened = opening::open(&config, &lanes, &scheduler);
        let Opened { links, listing, rank, cause, blocks, mended, is_gaining } =
            opened.inspect_err(|_| lanes.iter().for_each(Lanes::close))?;
        // One that an earlier writer did not answer is not for this one.
        links.iter().flatten().for_each(|link| _ = Request::to_promote(link.dir()).delete());
        let names = Arc::new(Names::of(&listing));
        let pair =
            Pair::new((config.dirs, lanes), (scheduler, config.timeout), (links, rank, cause));
        let (served, (buffers, file_size)) = (Arc::<Served>::default(), Default::default());
        let healer = Arc::new(Healer::new(&pair, &served, mended));
        let twin = Arc::new(Twin { pair, names, healer, buffers, blocks, file_size });
        Ok(Arc::new(Mirror { twin, served, erases: config.erases, is_gaining }))
    }

    /// Both halves as one.
    pub fn dir(&self) -> Dir {
        Dir::on(Device::new(&self.twin), &self.twin.pair.dirs[0].path)
    }

    pub fn mender(&self) -> Arc<dyn Mender> {
        self.twin.healer.clone()
    }

    pub fn prepare_cut(&self, end: Lsn) {
        self.twin.healer.prepare_cut(end);
    }

    /// Before a log that has been cut is opened again.
    pub fn settle(&self) {
        self.twin.healer.settle();
    }

    /// Lets halves be caught up and healed. A new one is filled before this returns, unless that fails.
    pub fn serve(&self, log: Log, layout: Layout) -> Result<()> {
        let Twin { pair, file_size, .. } = &*self.twin;
        self.served.set(log);
        pair.wake_all();
        if file_size.set(layout.file_size()).is_err() {
            return Ok(());
        }
        (0..2).try_for_each(|side| self.charge().start_tender(side))?;
        if self.is_gaining {
            // `halves` tells of a failure.
            pair.await_catching_up();
        }
        Ok(())
    }

    fn charge(&self) -> Charge {
        let Twin { pair, names, healer, .. } = &*self.twin;
        let (pair, names, healer) = (pair.clone(), names.clone(), healer.clone());
        Charge { pair, names, served: self.served.clone(), healer, erases: self.erases }
    }

    pub fn halves(&self) -> Vec<Half> {
        let Twin { pair, healer, .. } = &*self.twin;
        let look = |state: &mut State| (state.phase, state.is_catching_up, state.cause.clone());
        let found =
            if pair.process.is_current() { Some(pair.with(look)) } else { pair.if_at_rest(look) };
        let Some((phase, is_catching_up, cause)) = found else { return Vec::new() };
        let half = |(side, dir): (usize, &Dir)| Half {
            dir: dir.path.clone(),
            state: match (phase.serves(side), is_catching_up) {
                (true, _) => HalfState::InService,
                (false, true) => HalfState::CatchingUp,
                (false, false) => HalfState::OutOfService,
            },
            cause: cause.clone().filter(|_| !phase.serves(side)),
            mended_bytes: healer.mended[side].load(Relaxed),
        };
        pair.dirs.iter().enumerate().map(half).collect()
    }

    /// Why the log has only one half, if so.
    pub fn trouble(&self) -> Option<Error> {
        let Half { dir, state, cause, .. } =
            self.halves().into_iter().find(|it| it.cause.is_some())?;
        Some(cause?.with_advice(&format!("so the half {dir:?} is {state}")))
    }

    pub fn scrub(&self) -> Result<Scrubbed> {
        self.look_for_losses();
        self.twin.healer.mend_ranks()?;
        self.twin.healer.scrub()
    }

    /// A log at rest has not noticed that a half, or a file of one, is gone. What this finds shows in the phase.
    fn look_for_losses(&self) {
        let _ = self.twin.check_places();
        let _ = Device::new(&self.twin).list(&self.twin.pair.dirs[0].path);
    }

    /// Lets an empty directory take the place of the half that is out of service.
    pub fn promote(&self) -> Result<()> {
        let pair = &self.twin.pair;
        self.look_for_losses();
        let mut is_promoted = false;
        loop {
            let turn = pair.take_turn();
            pair.wait_until(|state| state.is_closed || !matches!(state.phase, Phase::Parting(_)));
            match pair.with(|state| {
                (state.is_closed, state.phase, state.rank.standing, state.cause.clone())
            }) {
                (true, ..) => return Err(Error::closed()),
                (_, Phase::Stopped(_), _, Some(cause)) => return Err(cause.into_poison()),
                (_, Phase::Paired, ..) if is_promoted => return Ok(()),
                (_, Phase::Paired, ..) => {
                    let message = "both halves are in service, so there is nothing to promote";
                    return Err(Error::new(ErrorKind::InvalidOptions, message));
                }
                // The half's tender may hang with the old disk.
                (_, Phase::Alone(own), Standing::Seeking, _) => {
                    return self.charge().start_tender(1 - own);
                }
                _ => is_promoted |= pair.tell(Change::Promoted, |_| true),
            }
            drop(turn);
            pair.wait_until(|state| state.is_closed || !matches!(state.phase, Phase::Joining(_)));
        }
    }

    pub fn close(&self) {
        self.twin.pair.close();
    }
}

/// Scrubs a mirror that nobody has open. It needs no key.
pub fn scrub(dir: Dir, other: Dir) -> Result<Scrubbed> {
    let dirs = halves_in(dir, other)?;
    let message = "this log has no mirror; open it with one first";
    let no_mirror = |dir: &Dir| Error::new(ErrorKind::InvalidOptions, message).in_file(&dir.path);
    let mirror = Mirror::open(Config {
        may_create: Err(store::no_log(&dirs[0])),
        may_gain: Err(no_mirror(&dirs[0])),
        dirs,
        timeout: DEFAULT_TIMEOUT,
        promote: false,
        io: DirectIo::Auto,
        erases: false,
    })?;
    let scrub = || {
        let place = mirror
            .twin
            .pair
            .with(|state| state.links.iter().flatten().next().map(|it| it.place.clone()));
        let place = place.expect("a half rules");
        let control = store::read_control(&place.dir)?;
        if !control.features.has_mirror() {
            return Err(no_mirror(&place.dir));
        }
        let source = place.source(control.layout, DirectIo::Auto, Purpose::Salvage)?;
        let (end, layout) = (read::judge(&source, &control)?.end, control.layout);
        mirror.serve(Log::Resting { control: control.into(), end }, layout)?;
        let scrubbed = mirror.scrub()?;
        // With what the open has mended.
        let mended_bytes = mirror.halves().iter().map(|half| half.mended_bytes).sum();
        Ok(Scrubbed { mended_bytes, ..scrubbed })
    };
    let scrubbed = scrub();
    mirror.close();
    scrubbed
}
