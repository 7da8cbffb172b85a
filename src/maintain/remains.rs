//! What is left of a log in one directory, and how much of it that directory itself proves.
//!
//! Any file may be damaged or missing, the control file too. Nothing is locked and nothing is written.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::format::CHECKSUMMED_SIZE;
use crate::format::control::{Control, LogState};
use crate::format::features::Features;
use crate::format::history::History;
use crate::format::record::Header;
use crate::format::segment::{Layout, SegmentHeader, SegmentNo};
use crate::lsn::Lsn;
use crate::read::Traces;
use crate::store::{self, Listing, Purpose, Source};
use crate::vfs::{AlignedBuf, Dir};

#[derive(Clone)]
pub struct Remains {
    /// It reads for salvage, and has zeros in place of the files that are not among `segments`.
    pub source: Arc<Source>,
    /// Without an archive's files of another history.
    pub segments: BTreeSet<SegmentNo>,
    /// Only one that is sound, and not older than the segments.
    pub control: Option<Control>,
    /// Why a log's directory has no `control`.
    pub lack: Option<Error>,
    /// Unknown once a log has lost its control file.
    pub history: Option<History>,
    pub is_archive: bool,
    /// The highest epoch that it knows of; zero if it knows none.
    pub epoch: u32,
    /// No recovery has dropped a record that starts below this.
    pub proven: Lsn,
    /// How far records of its highest epoch can be made out.
    pub reach: Lsn,
}

impl Remains {
    /// The log or archive in `dir`, whichever it is.
    pub fn of(dir: Dir) -> Result<Remains> {
        Remains::open(dir.anchored()?, None, None)
    }

    /// Those in `dir` of the log that has `layout`. Of an archive with several histories it takes
    /// the files of `history`, if there are any.
    pub fn of_log(dir: Dir, layout: Layout, history: Option<History>) -> Result<Remains> {
        Remains::open(dir.anchored()?, Some(layout), history)
    }

    /// The log that is being repaired, which vouches for its files as they are.
    pub fn vouched(source: Arc<Source>, listing: &Listing, control: &Control) -> Remains {
        Remains {
            source,
            segments: listing.segments.clone(),
            control: Some(control.clone()),
            lack: None,
            history: Some(control.history),
            is_archive: false,
            epoch: control.epoch.number,
            proven: control.mark,
            reach: control.mark,
        }
    }

    fn open(dir: Dir, expected: Option<Layout>, history: Option<History>) -> Result<Remains> {
        let listing = Listing::of(&dir)?;
        let first_name = listing.segments.first().map(|number| number.file_name());
        let sample = listing.has_control.then(|| store::CONTROL.to_owned()).or(first_name);
        let sample = sample.ok_or_else(|| store::no_log(&dir))?;
        let control = match listing.has_control.then(|| store::read_control(&dir)) {
            Some(Err(error)) if error.kind() != ErrorKind::Damaged => return Err(error),
            Some(read) => read,
            None => Err(store::no_control(&dir)),
        };
        let by_control = control.as_ref().ok().map(|control| control.layout);
        let Some(layout) = layout_in(&dir, &listing, by_control)?.or(expected) else {
            let problem = "neither the control file nor any segment's header is sound; run \
                           `pagewal restore` on a backup or an archive, `--with` this directory";
            return Err(Error::damaged_with(problem).in_file(&dir.path));
        };
        if expected.is_some_and(|expected| expected != layout) {
            let message = "this is a copy of another log; name an archive, a backup or a mirror's \
                           half of this one";
            return Err(Error::new(ErrorKind::InvalidOptions, message).in_file(&dir.path));
        }
        let files = Source::to_check(&dir, layout, &sample)?.files.clone();
        let mut remains = Remains {
            source: Source::new(files, Purpose::Salvage),
            // With room for a record that starts in the last, and for a segment after that.
            segments: (listing.segments.into_iter())
                .filter(|number| layout.can_hold(number.plus(2 + (2 << 30) / layout.segment_size)))
                .collect(),
            control: None,
            lack: None,
            history: None,
            is_archive: false,
            epoch: 0,
            proven: Lsn::ZERO,
            reach: Lsn::ZERO,
        };
        if remains.segments.is_empty() && by_control != Some(layout) {
            return Err(control.err().unwrap_or_else(|| store::no_log(&dir)));
        }
        if listing.has_control || !remains.take_as_archive(history)? {
            remains.scan(Lsn::ZERO)?;
            remains.go_by(control)?;
        }
        Ok(remains)
    }

    pub fn layout(&self) -> Layout {
        self.source.files.layout
    }

    pub fn path(&self) -> &Path {
        &self.source.files.dir.path
    }

    /// Where its files start.
    pub fn start(&self) -> Lsn {
        self.segments.first().map_or(Lsn::LIMIT, |&first| self.layout().start_of(first))
    }

    /// Where its files end.
    pub fn end(&self) -> Lsn {
        self.segments.last().map_or(Lsn::ZERO, |&last| self.layout().end_of(last))
    }

    /// A segment's header, if that is sound, whatever the rest of the file is like.
    pub fn header(&self, number: SegmentNo) -> Result<Option<SegmentHeader>> {
        let files = &self.source.files;
        if !self.segments.contains(&number) {
            return Ok(None);
        }
        let mut block = AlignedBuf::new(files.block as usize, files.block)?;
        self.source.read_raw(number, &mut block, 0)?;
        let head = block.first_chunk::<CHECKSUMMED_SIZE>().expect("a block holds a header");
        let header = SegmentHeader::decode(head).map_err(|it| files.locate_file(it.into(), number));
        Ok(unless_damaged(header)?.filter(|it| it.layout == files.layout && it.number == number))
    }

    /// What a segment needs of a reader, if its header or the control file tells.
    pub fn features_of(&self, number: SegmentNo) -> Result<Option<Features>> {
        let control = self.control.as_ref().filter(|control| number <= control.highest);
        let own = self.header(number)?.map(|header| header.features);
        Ok(own.or(control.map(|control| control.features.for_segment())))
    }

    /// The first header in its files that starts in `range` and `is_wanted`.
    pub fn search(
        &self,
        traces: &mut Traces,
        range: Range<Lsn>,
        mut is_wanted: impl FnMut(&Header) -> bool,
    ) -> Result<Option<Header>> {
        let layout = self.layout();
        let numbers = self.segments.range(layout.segment_of(range.start)..);
        for &number in numbers.take_while(|&&number| layout.start_of(number) < range.end) {
            let part =
                range.start.max(layout.start_of(number))..range.end.min(layout.end_of(number));
            if let Some(header) = traces.first(part, &mut is_wanted)? {
                return Ok(Some(header));
            }
        }
        Ok(None)
    }

    /// Tells whether every sound header is an archive's, and if so goes by their stamps.
    fn take_as_archive(&mut self, wanted: Option<History>) -> Result<bool> {
        let (mut history, mut is_mixed) = (None, false);
        for &number in &self.segments {
            let Some(header) = self.header(number)? else { continue };
            let Some(stamp) = header.stamp else { return Ok(false) };
            is_mixed |= history.is_some_and(|history| history != stamp.history);
            if history.is_none() || wanted == Some(stamp.history) {
                history = Some(stamp.history);
            }
        }
        if history.is_none() {
            return Ok(false);
        }
        let (mut own, mut stamped_until) = (BTreeSet::new(), Lsn::ZERO);
        for &number in &self.segments {
            let stamp = self.header(number)?.and_then(|header| header.stamp);
            if let Some(stamp) = stamp.filter(|stamp| Some(stamp.history) == history) {
                self.epoch = self.epoch.max(stamp.epoch);
                stamped_until = self.layout().end_of(number);
            } else if is_mixed {
                continue;
            }
            own.insert(number);
        }
        let (layout, shown) = (self.layout(), own.clone());
        self.source = self.source.overlaid(Box::new(move |from, bytes| {
            if !shown.contains(&layout.segment_of(from)) {
                bytes.fill(0);
            }
            Ok(())
        }));
        (self.segments, self.history, self.is_archive) = (own, history, true);
        self.scan(stamped_until)?;
        // Only finished segments are archived. A file with neither header nor record may be none.
        let mut proven = stamped_until;
        self.search(&mut Traces::new(&self.source), stamped_until..Lsn::LIMIT, |header| {
            proven = layout.end_of(layout.segment_before(header.end().min(self.end())));
            false
        })?;
        self.proven = proven;
        Ok(true)
    }

    /// Finds the highest epoch from `from` on, how far it reaches, and what its records prove. Lower
    /// epochs after it are leftovers, whose claims a truncation may have voided.
    fn scan(&mut self, from: Lsn) -> Result<()> {
        let (mut epoch, mut proven, mut reach) = (self.epoch, Lsn::ZERO, Lsn::ZERO);
        self.search(&mut Traces::new(&self.source), from..Lsn::LIMIT, |header| {
            if header.epoch > epoch {
                // The recovery that began this epoch kept what lies before.
                (epoch, proven, reach) = (header.epoch, reach.min(header.lsn), header.lsn);
            }
            if header.epoch == epoch {
                (proven, reach) = (proven.max(header.claim), reach.max(header.end()));
            }
            false
        })?;
        (self.epoch, self.proven, self.reach) = (epoch, proven, reach.min(Lsn::LIMIT));
        Ok(())
    }

    /// Takes `control` as this log's, unless the segments show that it is not.
    fn go_by(&mut self, control: Result<Control>) -> Result<()> {
        let control = match control {
            Ok(control) => control,
            Err(lack) => {
                self.lack = Some(lack);
                return Ok(());
            }
        };
        if let Some(problem) = self.misfit_of(&control)? {
            let error = Error::damaged_with(format_args!("the control file {problem}"));
            self.lack = Some(error.in_file(self.source.files.dir.join(store::CONTROL)));
            if control.layout == self.layout() {
                self.epoch = self.epoch.max(control.epoch.number);
            }
            return Ok(());
        }
        if self.epoch < control.epoch.number {
            (self.epoch, self.proven, self.reach) = (control.epoch.number, Lsn::ZERO, Lsn::ZERO);
        }
        (self.proven, self.reach) = (self.proven.max(control.mark), self.reach.max(control.mark));
        (self.history, self.control) = (Some(control.history), Some(control));
        Ok(())
    }

    /// Completes "the control file …", if `control` does not describe these segments.
    fn misfit_of(&self, control: &Control) -> Result<Option<&'static str>> {
        if control.layout != self.layout() {
            return Ok(Some("belongs to another log"));
        }
        let is_open = control.state == LogState::Open;
        let limit = if is_open { control.prepared_end() } else { control.mark };
        let mut is_older = match self.epoch.cmp(&control.epoch.number) {
            std::cmp::Ordering::Equal => self.reach > limit,
            order => order.is_gt(),
        };
        let tail = self.layout().segment_of(control.mark);
        for &number in self.segments.range(tail..).take_while(|&&it| it <= control.highest) {
            let required = self.header(number)?.map(|header| header.features.required);
            is_older |= required.is_some_and(|it| !control.features.required.contains(it));
        }
        // Its oldest segment has been reused under a name that it does not know.
        is_older |= control.oldest() <= control.highest
            && !self.segments.contains(&control.oldest())
            && self.segments.last().is_some_and(|&last| last > control.highest);
        Ok(is_older.then_some("is older than the segments"))
    }
}

fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
        result => result.map(Some),
    }
}

/// That of the control file, unless the segments' headers all have another. Then the one that most have.
fn layout_in(dir: &Dir, listing: &Listing, by_control: Option<Layout>) -> Result<Option<Layout>> {
    let (mut leader, mut lead, mut failure) = (None, 0u64, None);
    for &number in &listing.segments {
        match unless_damaged(store::read_header(dir, number)) {
            Ok(Some(header)) if Some(header.layout) == by_control => return Ok(by_control),
            Ok(Some(header)) if lead == 0 || leader == Some(header.layout) => {
                (leader, lead) = (Some(header.layout), lead + 1)
            }
            Ok(Some(_)) => lead -= 1,
            Ok(None) => {}
            // The block may be unreadable for good, and other headers tell the same.
            Err(error) if error.kind() == ErrorKind::Io => failure = Some(error),
            Err(error) => return Err(error),
        }
    }
    leader.or(by_control).map_or(failure.map_or(Ok(None), Err), |layout| Ok(Some(layout)))
}
