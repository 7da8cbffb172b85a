//! Repair: takes what is bad from other copies, and keeps the longest whole run that replay can use.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use super::assess::{Assessment, changed};
use super::carry_out::Work;
use super::cut::Closed;
use super::outline;
use super::remains::Remains;
use super::sources::{Sources, Taken};
use super::survey::Survey;
use super::weave::Rules;
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::LogState;
use crate::format::half::HalfFile;
use crate::lsn::Lsn;
use crate::runtime::Process;
use crate::store::{self, Listing, Lock};
use crate::vfs::{Dir, OpenMode};

/// A planned repair, from [`offline::repair`](crate::offline::repair) or
/// [`offline::rebuild_control`](crate::offline::rebuild_control).
///
/// Nothing has changed yet. The log stays locked until this is applied or dropped.
#[must_use = "nothing is repaired until `apply` is called"]
pub struct Repair {
    log: Held,
    sources: Sources,
    plan: Assessment,
    /// The first that the log has by itself.
    damage: Option<Error>,
    /// Whether the sources make up for all of it.
    is_lossless: bool,
    elsewhere: Option<Dir>,
}

enum Held {
    WithControl(Box<Closed>),
    /// With the checkpoint that it is to get, if one was given.
    WithoutControl(Lock, Process, Option<Lsn>),
}

impl Repair {
    pub(crate) fn plan(dir: Dir) -> Result<Repair> {
        Repair::of_log(Closed::take(dir)?)
    }

    fn of_log(log: Closed) -> Result<Repair> {
        let plan = Assessment::of_log(&log, log.salvage())?;
        let own = Remains::vouched(log.salvage(), &log.listing, &plan.control);
        Ok(Repair::new(Held::WithControl(Box::new(log)), Sources::new(own), plan))
    }

    fn new(log: Held, sources: Sources, plan: Assessment) -> Repair {
        let damage = plan.damage.clone();
        Repair { log, sources, plan, damage, is_lossless: false, elsewhere: None }
    }

    pub(crate) fn plan_rebuild(dir: Dir) -> Result<Repair> {
        let dir = dir.anchored()?;
        let listing = Listing::of(&dir)?;
        let Some(first) = listing.segments.first().filter(|_| !listing.is_unfinished_copy) else {
            return Repair::plan(dir);
        };
        // Before the lock, which would leave a file in it.
        if !listing.has_control && is_archive(&dir, &listing) {
            let message = "this is an archive, which has no control file; restore it";
            return Err(Error::new(ErrorKind::InvalidOptions, message).in_file(&dir.path));
        }
        let names = [store::CONTROL.to_owned(), first.file_name()];
        let permissions = names.iter().find_map(|name| dir.permissions_of(name));
        let lock = Lock::take(&dir.creating_with(permissions))?;
        let own = Remains::of(lock.dir.clone())?;
        if own.control.is_some() {
            return Repair::of_log(Closed::under(lock)?);
        }
        let mut sources = Sources::new(own);
        let plan = outline_of(&mut sources, None)?;
        Ok(Repair::new(Held::WithoutControl(lock, Process::current(), None), sources, plan))
    }

    /// Plans again, taking what is bad in the log from `sources` too: archives, backups, a mirror's
    /// half or any other copies of its directory. They are only read, and may be damaged anywhere.
    ///
    /// An earlier source is preferred. One that has another history, or is stale, is
    /// [passed over](Self::passed_over). A plain path is on the real file system, wherever the log is.
    ///
    /// ```
    /// # let (dir, backups) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let backup = backups.path().join("monday");
    /// # pagewal::Wal::open(&dir)?.backup(&backup)?;
    /// let repair = pagewal::offline::repair(&dir)?.with_sources([&backup])?;
    /// if repair.dropped().is_empty() {
    ///     repair.apply()?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// - [`InvalidOptions`](ErrorKind::InvalidOptions) if a source is of another log.
    /// - [`NotFound`](ErrorKind::NotFound) if it holds none of a log's files, and
    ///   [`Damaged`](ErrorKind::Damaged) if it holds only a bad control file.
    /// - [`Unsupported`](ErrorKind::Unsupported) and [`Io`](ErrorKind::Io).
    pub fn with_sources(
        mut self,
        sources: impl IntoIterator<Item = impl Into<Dir>>,
    ) -> Result<Repair> {
        sources.into_iter().try_for_each(|source| self.sources.add(source.into()))?;
        if self.sources.has_others() { self.plan_again() } else { Ok(self) }
    }

    /// Plans again, with `lsn` as the checkpoint of a rebuilt control file. It is the start of a batch
    /// that the log and the sources so far have whole, or the end of the last. All before it is dropped, and so is
    /// any damage there. A control file that is not rebuilt keeps its own.
    ///
    /// # Errors
    /// [`InvalidLsn`](ErrorKind::InvalidLsn) for any other position, and [`Io`](ErrorKind::Io).
    pub fn with_checkpoint(mut self, lsn: Lsn) -> Result<Repair> {
        let Held::WithoutControl(.., checkpoint) = &mut self.log else { return Ok(self) };
        let is_in_files =
            self.sources.copies.iter().any(|copy| (copy.start()..=copy.end()).contains(&lsn));
        *checkpoint = Some(lsn);
        if is_in_files {
            self = self.plan_again()?;
            if !self.plan.kept.is_empty() || lsn == self.sources.own().reach {
                return Ok(self);
            }
        }
        let message =
            "no whole batch starts here; `pagewal dump --skip-damage` shows where they do";
        Err(Error::new(ErrorKind::InvalidLsn, message).at(lsn))
    }

    /// Has [`apply`](Self::apply) save the old files under `dir`, which is created if need be, and
    /// not inside the log. If the log's disk then has no space for a new segment, the old one is
    /// overwritten. `dir` should lie in no source.
    pub fn saving_to(self, dir: impl Into<Dir>) -> Repair {
        Repair { elsewhere: Some(dir.into()), ..self }
    }

    fn plan_again(mut self) -> Result<Repair> {
        let log = match &self.log {
            Held::WithControl(log) => log,
            Held::WithoutControl(.., checkpoint) => {
                self.plan = outline_of(&mut self.sources, *checkpoint)?;
                return Ok(self);
            }
        };
        let control = log.store.control();
        self.sources.weave(&Rules {
            epoch: control.epoch,
            start: control.first(),
            checkpoint: control.checkpoint,
            mark: control.mark,
            limit: self.plan.limit(),
            believed_until: Lsn::LIMIT,
            latest_epoch: control.epoch.number,
            keeps_history: true,
        })?;
        self.plan = Assessment::of_log(log, self.sources.overlay(self.sources.woven.start))?;
        let end = self.plan.kept.end;
        self.sources.woven.end_at(end);
        // A crashed log may have acknowledged what only a source proves.
        let is_kin = |copy: &Remains| copy.history.is_some() && copy.epoch <= control.epoch.number;
        let proofs = self.sources.proofs().filter(|(copy, _)| is_kin(copy));
        let proven = proofs.map(|(_, proof)| proof).fold(end, Lsn::max);
        let reach = if control.state == LogState::Open { proven } else { end };
        let first_taken = self.sources.woven.spans.first().map(|span| span.range.start);
        if let (None, Some(lsn)) = (&self.damage, first_taken.or((reach > end).then_some(end))) {
            let error =
                Error::damaged_with("a source shows that its last records are bad or missing");
            self.damage = Some(log.source.files.locate(error, lsn));
        }
        self.is_lossless = reach == end && self.plan.loses_nothing(log)?;
        if self.is_lossless {
            self.plan.dropped.clear();
        } else if self.damage.is_some() {
            self.plan.drop_until(reach);
        }
        Ok(self)
    }

    /// The first damage that was found in the log itself. With none, [`apply`](Self::apply) does nothing.
    pub fn damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }

    /// What the repaired log will hold.
    pub fn kept(&self) -> Range<Lsn> {
        self.plan.kept.clone()
    }

    /// What it will lose, as far as that can still be made out: all from the first damage that no source
    /// mends or, if that is before the checkpoint, all up to the checkpoint. Nothing, if only a file's
    /// header or unused part was bad.
    pub fn dropped(&self) -> &[Range<Lsn>] {
        &self.plan.dropped
    }

    /// What comes from the sources, in the log's order.
    pub fn taken(&self) -> impl Iterator<Item = Taken> {
        self.sources.woven.spans.iter().map(|span| self.sources.taken(span))
    }

    /// Why sources, or parts of them, are not used. Each is [`Diverged`](ErrorKind::Diverged), with the
    /// source's path and, unless none of it counts, the LSN from which it does not.
    pub fn passed_over(&self) -> Vec<Error> {
        let (end, causes) = (self.plan.kept.end, self.sources.passed_over());
        let is_named = |copy: &Remains| causes.iter().any(|it| it.path() == Some(copy.path()));
        let is_later = |&(copy, proof): &(&Remains, Lsn)| {
            proof > self.plan.limit() || proof > end && copy.epoch > self.plan.control.epoch.number
        };
        let further = self.sources.proofs().skip(1).filter(is_later);
        let further = further.filter(|(copy, _)| !self.rebuilds_control() && !is_named(copy)).map(|(copy, proof)| {
            let message = format!(
                "the source does not count from here on: the log ends, and the source goes on to \
                 {proof}; if the log was rolled back, `pagewal restore --with` joins the two"
            );
            Error::new(ErrorKind::Diverged, message).in_file(copy.path()).at(end)
        });
        causes.iter().cloned().chain(further).chain(self.earlier_start()).collect()
    }

    /// The log's own files do not tell whether it has lost its first, but a source can hint at that.
    fn earlier_start(&self) -> Option<Error> {
        let Held::WithoutControl(.., None) = self.log else { return None };
        let starts = self.sources.copies[1..]
            .iter()
            .filter_map(|it| Some((it.control.as_ref()?.first(), it)));
        let (start, copy) = starts.max_by_key(|&(start, _)| start)?;
        let message = format!(
            "the source's records before the log's files are left out; if the log has lost its first \
             segments, give {start} as the checkpoint"
        );
        (start < self.plan.kept.start)
            .then(|| Error::new(ErrorKind::Diverged, message).in_file(copy.path()))
    }

    /// Whether the log keeps its history, so that replicas and archives go on as before. It does if it
    /// has no damage, or if sources were given and it is known to lose nothing. That is not known of a
    /// crashed log that has lost the part of a file where its next record would be.
    pub fn keeps_history(&self) -> bool {
        self.is_lossless || self.damage.is_none()
    }

    /// Whether the log gets a new control file, which has no slots and no note.
    pub fn rebuilds_control(&self) -> bool {
        matches!(self.log, Held::WithoutControl(..))
    }

    pub(crate) fn survey(&self) -> Survey {
        let Assessment { control, salvage, segments, kept, dropped, .. } = &self.plan;
        let is_cut = dropped.iter().any(|range| range.start == kept.end);
        let damage = is_cut.then(|| Error::damaged_with("the repair drops the rest").at(kept.end));
        Survey::of_plan((salvage.clone(), segments), control.clone(), kept.end, damage)
    }

    /// Repairs the log and, unless it [keeps its history](Self::keeps_history), gives it a new one. Slots
    /// move into what is kept.
    ///
    /// First it copies every file that changes or loses anything into the directory `cut-…` inside the
    /// log's, and it gives that directory. It is safe to crash: plan and apply again.
    ///
    /// # Errors
    /// - [`Full`](ErrorKind::Full) if there is no space for those copies, which are then removed, or for
    ///   a new segment. See [`saving_to`](Self::saving_to).
    /// - [`Io`](ErrorKind::Io), also if a block that the plan found unreadable can now be read, or
    ///   the directory has been moved or replaced since.
    /// - [`Damaged`](ErrorKind::Damaged) if a source no longer has what the plan takes from it.
    /// - [`InvalidOptions`](ErrorKind::InvalidOptions) if it would drop records from a mirror's half, and
    ///   the other half is not among the sources. Name that, or [promote](crate::offline::promote) this one.
    ///   Also if the old files would be saved into a source.
    /// - [`Closed`](ErrorKind::Closed) in a forked child of the process that planned it.
    pub fn apply(self) -> Result<Option<PathBuf>> {
        let Repair { mut log, sources, plan, damage, is_lossless, elsewhere } = self;
        if damage.is_none() {
            return Ok(None);
        }
        match &log {
            Held::WithControl(log) => {
                log.store.check().and_then(|()| check_other_half(&sources, &plan))?
            }
            Held::WithoutControl(lock, process, _) => {
                process.check().and_then(|()| lock.dir.check_in_place())?
            }
        }
        let own = &plan.salvage.files.dir;
        let permissions = Some(own.permit(OpenMode::CREATE).permissions);
        let elsewhere =
            elsewhere.map(|dir| dir.anchored().map(|dir| dir.creating_with(permissions)));
        let (elsewhere, spans) = (elsewhere.transpose()?, &sources.woven.spans);
        let saved =
            elsewhere.as_ref().unwrap_or(own).child(&format!("cut-{}", plan.control.history));
        sources.check_apart(&saved)?;
        let work = Work::new(&plan, spans, elsewhere.is_some())?;
        work.save(&saved, !is_lossless)?;
        let log = match &mut log {
            Held::WithControl(log) => log,
            Held::WithoutControl(lock, ..) => return work.rebuild(lock).map(|()| Some(saved.path)),
        };
        log.confirm()?;
        if is_lossless {
            work.mend(log, true)?;
        } else if spans.is_empty() {
            work.cut(log)?;
        } else {
            // The sources count only as long as the log has their history.
            work.mend(log, false)?;
            log.listing = Listing::of(own)?;
            let rest = Assessment::of_log(log, log.salvage())?;
            if rest.kept != plan.kept {
                return Err(changed(own.path.clone()));
            }
            Work::new(&rest, &[], elsewhere.is_some())?.cut(log)?;
        }
        Ok(Some(saved.path))
    }
}

/// The next open carries a cut over to a mirror's other half, which may have the records sound.
fn check_other_half(sources: &Sources, plan: &Assessment) -> Result<()> {
    let is_half = |copy: &Remains| copy.control.as_ref().is_some_and(|it| it.features.has_mirror());
    let half_file = |copy: &Remains| store::read_kept::<HalfFile>(&copy.source.files.dir).ok();
    // A copy of this half names the same partner.
    let is_other = |copy: &Remains| {
        let files = half_file(sources.own()).zip(half_file(copy));
        files.is_some_and(|(own, other)| {
            own.rank.pair == other.rank.pair && own.partner != other.partner
        })
    };
    let drops = plan.dropped.iter().any(|range| !range.is_empty());
    if !drops || !is_half(sources.own()) || sources.copies[1..].iter().any(is_other) {
        return Ok(());
    }
    let message = "this is one half of a mirror, and the other would lose these records too; name that \
                   as a source, or promote this one first if it is gone for good";
    Err(Error::new(ErrorKind::InvalidOptions, message).in_file(sources.own().path()))
}

/// Whether `dir` has sound segment headers, and all of those are an archive's.
fn is_archive(dir: &Dir, listing: &Listing) -> bool {
    let headers =
        listing.segments.iter().filter_map(|&number| store::read_header(dir, number).ok());
    let mut stamps = headers.map(|header| header.stamp).peekable();
    stamps.peek().is_some() && stamps.all(|stamp| stamp.is_some())
}

/// The plan for a log without a control file. It starts at `checkpoint`, or else as early as it can.
fn outline_of(sources: &mut Sources, checkpoint: Option<Lsn>) -> Result<Assessment> {
    let first = outline::start_of(&sources.copies)?;
    let starts = match checkpoint {
        Some(lsn) => lsn..lsn,
        None => first..outline::start_of(&sources.copies[..1])?.min(sources.own().reach).max(first),
    };
    let control = outline::follow(sources, starts, Lsn::LIMIT)?;
    control.features.check_fit().map_err(|error| error.in_file(sources.own().path()))?;
    let plan = Assessment::of_outline(sources, &control, first)?;
    sources.woven.end_at(plan.kept.end);
    Ok(plan)
}

impl fmt::Debug for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repair")
            .field("damage", &self.damage)
            .field("kept", &self.plan.kept)
            .field("dropped", &self.plan.dropped)
            .finish_non_exhaustive()
    }
}
