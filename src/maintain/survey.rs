//! A log or an archive, seen from outside: no lock is taken and nothing is written.
//!
//! A writer may be at work, so bad bytes count as damage only if the control file, read again
//! afterwards, still vouches for them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::codec::Decoder;
use crate::engine::Usage;
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, FILE_SIZE, LogState};
use crate::format::features::Features;
use crate::format::record::Epoch;
use crate::format::segment::{SegmentNo, Stamp};
use crate::lsn::Lsn;
use crate::read::{self, Origin, Reader, Scanner, Times, Verdict};
use crate::store::{self, Listing, Source};
use crate::vfs::Dir;

/// How often to start again on a log that keeps overtaking the survey.
const MOST_TRIES: u32 = 50;

/// What a directory holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// A log that is being written, or whose writer crashed.
    Open,
    /// A log that was closed cleanly.
    Closed,
    /// A backup that has not been opened for writing.
    Backup,
    /// An archive of finished segments.
    Archive,
}

/// What a verification read. Every record in it passed every check.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// Where it started.
    pub first: Lsn,
    /// Where it ended.
    pub end: Lsn,
    /// How many records it read.
    pub records: u64,
    /// How many bytes of data they hold.
    pub data_bytes: u64,
    /// How far a torn tail reaches past `end`. That is no damage: opening the log drops it. On a
    /// live log it is a write in progress.
    pub torn_bytes: u64,
}

pub struct Survey {
    pub source: Arc<Source>,
    /// For an archive, made up from its stamps.
    pub control: Control,
    /// It has no key until it is given some.
    pub decoder: Decoder,
    pub status: Status,
    pub verdict: Verdict,
    /// What lies past the verdict's end, if that is not just a torn tail.
    pub damage: Option<Error>,
    /// Whether `damage` is a gap in an archive, or a file that does not belong there.
    is_incoherent: bool,
    pub files: u64,
    spares: u64,
    /// Whether `control` is that of a plan, so that the file of that name has no say.
    is_planned: bool,
}

impl Survey {
    pub fn of(dir: Dir) -> Result<Survey> {
        let survey = Survey::of_sound_part(dir)?;
        survey.damage.clone().filter(|_| survey.is_incoherent).map_or(Ok(survey), Err)
    }

    /// Like [`of`](Self::of), but a gap or a foreign file in an archive is no error: the survey
    /// ends before it.
    pub fn of_sound_part(dir: Dir) -> Result<Survey> {
        let dir = dir.anchored()?;
        let listing = Listing::of(&dir)?;
        if let (false, false, Some(&first)) =
            (listing.has_control, listing.is_unfinished_copy, listing.segments.first())
        {
            let header = store::read_header(&dir, first)?;
            if let Some(stamp) = header.stamp {
                return Survey::of_archive(
                    Source::to_check(&dir, header.layout, &first.file_name())?,
                    &listing,
                    stamp,
                );
            }
        }
        listing.expect_log(&dir)?;
        let mut tries = 0;
        loop {
            let survey = Survey::of_log(&dir, &listing)?;
            let Some(damage) = &survey.damage else { return Ok(survey) };
            tries += 1;
            // The writer has given back segments that were prepared, which the survey then missed.
            if tries < MOST_TRIES && survey.has_shrunk()? {
                continue;
            }
            match survey.origin().check_kept(damage.lsn().unwrap_or(survey.verdict.end)) {
                Ok(()) => return Ok(survey),
                Err(error) if tries == MOST_TRIES => return Err(error),
                Err(_) => {}
            }
        }
    }

    fn has_shrunk(&self) -> Result<bool> {
        Ok(store::read_control(&self.source.files.dir)?.highest < self.control.highest)
    }

    fn of_log(dir: &Dir, listing: &Listing) -> Result<Survey> {
        let control = store::read_control(dir)?;
        let source = Source::to_check(dir, control.layout, store::CONTROL)?;
        let required = source.check_tail(control.mark, control.highest);
        // Unless a writer has brought the feature meanwhile.
        if let Ok(required) = required
            && let Err(stale) = read::check_features(&source, &control, required)
            && store::read_control(dir)? == control
        {
            return Err(stale);
        }
        let judged = required.and_then(|_| read::judge(&source, &control));
        let (verdict, damage) = match judged {
            Ok(verdict) => match read::records_past_highest(&source, &control, listing)? {
                // The records are damage only if the control file has not changed. Otherwise:
                //   survey: reads the control file
                //   writer: raises `highest`, and writes into the new segment
                //   survey: finds records past the old `highest`, and calls a sound log damaged
                Some(damage) if store::read_control(dir)? == control => (verdict, Some(damage)),
                _ => (verdict, None),
            },
            Err(error) if error.kind() == ErrorKind::Damaged => {
                let limit = if control.state == LogState::Open {
                    control.prepared_end()
                } else {
                    control.mark
                };
                let tally = read::tally(&source, control.epoch, control.mark..limit)?;
                (Verdict { end: tally.end, ..Verdict::at(control.mark) }, Some(error))
            }
            Err(error) => return Err(error),
        };
        // Those that are only prepared may be deleted, and their names given to new files.
        source.close_files();
        Ok(Survey::new((source, &listing.segments), control, verdict, damage))
    }

    /// The log that `control` makes of `source`, up to `end`. `segments` are the files that there are.
    pub fn of_plan(
        files: (Arc<Source>, &BTreeSet<SegmentNo>),
        control: Control,
        end: Lsn,
        damage: Option<Error>,
    ) -> Survey {
        Survey { is_planned: true, ..Survey::new(files, control, Verdict::at(end), damage) }
    }

    fn new(
        (source, segments): (Arc<Source>, &BTreeSet<SegmentNo>),
        control: Control,
        verdict: Verdict,
        damage: Option<Error>,
    ) -> Survey {
        let status = match control.state {
            LogState::Open => Status::Open,
            LogState::Closed => Status::Closed,
            LogState::Backup => Status::Backup,
        };
        Survey {
            source,
            decoder: Decoder::for_log(&control),
            spares: segments.range(..control.oldest()).count() as u64,
            control,
            status,
            verdict,
            damage,
            is_incoherent: false,
            files: segments.len() as u64,
            is_planned: false,
        }
    }

    /// An archive ends with its last whole batch. Any bytes after that batch are the start of one
    /// that ends in a segment not yet archived.
    fn of_archive(source: Arc<Source>, listing: &Listing, oldest: Stamp) -> Result<Survey> {
        let (layout, numbers) = (source.files.layout, &listing.segments);
        let (first, newest) = (*numbers.first().expect("listed"), *numbers.last().expect("listed"));
        let (mut last, mut flaw, mut is_incoherent) = (first, None, false);
        // Keep the last two stamped boundaries, since the last may lie past the archive's end.
        let (mut epoch, mut boundaries) = (oldest.epoch, [oldest.first; 2]);
        let mut features = Features::default();
        for number in first.through(newest) {
            let (stamp, own) = match archived_stamp(&source, listing, number, oldest) {
                Ok(Ok(header)) => header,
                Ok(Err(misfit)) => {
                    (flaw, is_incoherent) = (Some(misfit), true);
                    break;
                }
                Err(error) if error.kind() == ErrorKind::Damaged && number > first => {
                    flaw = Some(error);
                    break;
                }
                Err(error) => return Err(error),
            };
            features.merge(own);
            (last, epoch) = (number, epoch.max(stamp.epoch));
            if stamp.first > boundaries[1] {
                boundaries = [boundaries[1], stamp.first];
            }
        }
        let limit = layout.end_of(last);
        let last_boundary =
            boundaries.into_iter().rfind(|&lsn| lsn <= limit).unwrap_or(oldest.first);
        let epoch = Epoch::new(epoch, Lsn::LIMIT, 1, &features);
        let tally = read::tally(&source, epoch, last_boundary..limit)?;
        features.end_at(tally.end);
        let epoch = Epoch::new(epoch.number, epoch.start, 1, &features);
        let empty = Control::empty(layout, oldest.history, epoch.number, oldest.first);
        let control = Control { epoch, mark: tally.end, highest: last, features, ..empty };
        Ok(Survey {
            source,
            decoder: Decoder::for_log(&control),
            control,
            status: Status::Archive,
            verdict: Verdict::at(tally.end),
            damage: tally.damage.filter(|_| !tally.overran && !is_incoherent).or(flaw),
            is_incoherent,
            files: numbers.len() as u64,
            spares: 0,
            is_planned: false,
        })
    }

    /// Whom to ask whether a writer has since restarted the log, or released a segment.
    pub fn origin(&self) -> Origin {
        if self.status == Status::Archive || self.is_planned {
            return Origin::Archive;
        }
        Origin::Outside { files: self.source.files.clone(), epoch: self.control.epoch }
    }

    pub fn reader(&self, from: Lsn) -> Result<Reader> {
        let scanner = self.scanner_at(from, false)?.decoding(&self.decoder);
        let reader =
            Reader::new(scanner, from..self.verdict.end, self.origin(), self.control.history);
        Ok(reader.ending_in(self.damage.clone()))
    }

    pub fn usage(&self) -> Usage {
        let usage = Usage::of(&self.control, self.verdict.end, (self.files, self.spares));
        match self.status {
            Status::Archive => {
                Usage { disk_bytes: usage.disk_bytes - FILE_SIZE, spare_bytes: 0, ..usage }
            }
            _ => usage,
        }
    }

    /// The first batch boundary from `lsn` on, in the log as far as `end`.
    pub fn boundary_at_or_after(&self, lsn: Lsn, end: Lsn) -> Result<Lsn> {
        let first = self.control.first();
        read::boundary_at_or_after((&self.source, self.control.epoch), first..end, lsn)
            .map_err(|error| self.origin().explain(error.lsn().unwrap_or(lsn).max(first), error))
    }

    /// Asks its time stamps. A reused segment has none, so even an answer counts only if none was.
    pub fn times<T>(&self, ask: impl FnOnce(Times<'_>) -> Result<T>) -> Result<T> {
        let kept = self.control.first()..self.verdict.end;
        let answer = ask(Times { source: &self.source, epoch: self.control.epoch, kept });
        match self.origin().check_kept(self.control.first()) {
            Err(error) if error.kind() == ErrorKind::Trimmed => Err(error),
            _ => answer,
        }
    }

    /// Adds the keys that `provider` has to those for reading.
    #[cfg(feature = "encryption")]
    pub fn unlock(&mut self, provider: &dyn crate::codec::KeyProvider) -> Result<()> {
        let in_dir = |error: Error| error.in_file(&self.source.files.dir.path);
        let Some(keys) = &self.decoder.keyring else {
            let message = "the log is not encrypted; read it without keys";
            return Err(in_dir(Error::new(ErrorKind::InvalidOptions, message)));
        };
        let keys =
            keys.joined_by(provider, &self.control.key_ids(self.verdict.end)).map_err(in_dir)?;
        let decoder = Decoder { keyring: Some(Arc::new(keys)) };
        if let Err(error) = decoder.note(&self.control)
            && error.kind() == ErrorKind::Damaged
        {
            return Err(in_dir(error));
        }
        self.decoder = decoder;
        Ok(())
    }

    /// A scanner at `lsn`, once that is known to be a boundary.
    pub fn scanner_at(&self, lsn: Lsn, whole_batches: bool) -> Result<Scanner> {
        Scanner::at_boundary(&self.source, &self.control, (lsn, self.verdict.end), whole_batches)
            .map_err(|error| self.origin().explain(lsn.max(self.control.first()), error))
    }

    /// Fails at an unreadable block outside `records`. A live log may remove a file meanwhile.
    fn sweep(&self, records: Range<Lsn>) -> Result<()> {
        let (dir, oldest) = (&self.source.files.dir, self.control.layout.segment_of(records.start));
        for &number in Listing::of(dir)?.segments.range(oldest..) {
            self.source.sweep(number, &records)?;
        }
        if self.status == Status::Archive || self.is_planned {
            return Ok(());
        }
        store::unreadable_copy(dir)?.map_or(Ok(()), Err)
    }

    pub fn count_whole_from(&self, first: Lsn) -> Result<Verified> {
        self.scanner_at(first, true)?;
        let (range, epoch) = (first..self.verdict.end, self.control.epoch);
        let read::Tally { end, records, data_bytes, damage, .. } =
            read::tally_decoding((&self.source, &self.decoder), epoch, range, &mut |_| {})?;
        damage.map_or(Ok(()), |_| self.origin().check_kept(end))?;
        Ok(Verified { first, end, records, data_bytes, torn_bytes: 0 })
    }

    /// Checks every record, and tells `progress` how many bytes of how many are done.
    pub fn verify(&self, progress: &mut dyn FnMut(u64, u64)) -> Result<Verified> {
        let (start, end) = (self.control.first(), self.verdict.end);
        let mut report = |at: Lsn| progress(at.since(start), end.since(start));
        let mut first = start;
        loop {
            let tally = read::tally_decoding(
                (&self.source, &self.decoder),
                self.control.epoch,
                first..end,
                &mut report,
            )?;
            let Some(damage) = tally.damage else {
                report(end);
                let (records, data_bytes, torn_bytes) =
                    (tally.records, tally.data_bytes, self.verdict.dropped_bytes);
                let verified = Verified { first, end, records, data_bytes, torn_bytes };
                self.damage.clone().map_or(Ok(()), Err)?;
                return self.sweep(first..end).map(|()| verified);
            };
            // If a checkpoint has released the bad bytes meanwhile, they are no damage. Start again
            // from the first position that the log still keeps.
            match self.origin().check_kept(tally.end) {
                Ok(()) => return Err(damage),
                Err(error) if error.kind() != ErrorKind::Trimmed => return Err(error),
                Err(_) => first = store::read_control(&self.source.files.dir)?.first().min(end),
            }
        }
    }
}

/// The inner error is for a file that is missing or does not belong, the outer for a bad one.
fn archived_stamp(
    source: &Source,
    listing: &Listing,
    number: SegmentNo,
    oldest: Stamp,
) -> Result<Result<(Stamp, Features)>> {
    let problem = if listing.segments.contains(&number) {
        let header = source.checked_header(number)?;
        match header.stamp {
            Some(stamp) if stamp.history == oldest.history => {
                return Ok(Ok((stamp, header.features)));
            }
            Some(stamp) => format!(
                "the archive holds two histories, {} and {}; move one to a directory of its own",
                oldest.history, stamp.history
            ),
            None => "the archive holds a segment that was not archived; move it away".to_owned(),
        }
    } else {
        "the archive has a gap; put the missing segment back, or move away those before or after it"
            .to_owned()
    };
    Ok(Err(source.files.locate_file(Error::new(ErrorKind::Damaged, problem), number)))
}
