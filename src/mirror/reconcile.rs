//! Two halves that tie at an open: each has all that was acknowledged, but a crash has left them with
//! different tails. This makes them alike, so that the log can be recovered as from one disk.
//!
//! Each half stays a whole log at every step. Records are only added, and the control file comes last.

use std::cell::Cell;
use std::sync::Arc;

use super::config::Config;
use super::found::{behind, split};
use super::link::{Link, at_fault};
use super::table::Side;
use super::weave::{Extent, Weaver};
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::{Control, LogState};
use crate::lsn::Lsn;
use crate::read;
use crate::space::erase_past;
use crate::store::{self, ControlFile, Listing, Purpose, Source};

/// One update of a control file raises its sequence number by this.
const ONE_UPDATE: u64 = 2;

pub enum Tie {
    /// With the files that both have, and how many bytes each got from the other.
    Level(Listing, [u64; 2]),
    /// This half is to be caught up.
    Broken(Side, Error),
}

struct Half<'a> {
    link: &'a Link,
    control: Control,
    /// Those of the control file's two copies.
    sequences: [Option<u64>; 2],
    needs_replacing: bool,
    listing: Listing,
    source: Arc<Source>,
}

impl<'a> Half<'a> {
    fn read(link: &'a Link, config: &Config) -> Result<Half<'a>> {
        let listing = Listing::of(link.dir())?;
        listing.expect_log(link.dir())?;
        let (file, control) = ControlFile::<Control>::open(link.dir())?;
        if !control.features.has_mirror() {
            let error = Error::damaged_with("a half has a control file without a mirror");
            return Err(error.in_file(link.dir().join(store::CONTROL)));
        }
        let source = link.place.source(control.layout, config.io, Purpose::Checking)?;
        let (sequences, needs_replacing) = (file.sequences(), !file.is_settled());
        Ok(Half { link, control, sequences, needs_replacing, listing, source })
    }

    fn age(&self) -> (u32, u64) {
        (self.control.epoch.number, self.sequences.into_iter().flatten().max().unwrap_or(0))
    }

    /// Whether only an update that was under way sets it apart from `leader`.
    fn keeps_up_with(&self, leader: &Half<'_>) -> bool {
        let ((epoch, sequence), (own_epoch, own_sequence)) = (leader.age(), self.age());
        self.control == leader.control
            || epoch - own_epoch <= 1 && sequence.abs_diff(own_sequence) <= ONE_UPDATE
    }

    /// Fails unless it has the files for a log with this control file.
    fn check_files(&self, control: &Control) -> Result<()> {
        let mut kept = control.oldest().through(control.highest);
        if let Some(number) = kept.find(|number| !self.listing.segments.contains(number)) {
            return Err(self.source.files.missing(number));
        }
        self.source.check_tail(control.mark, control.highest)?;
        read::records_past_highest(&self.source, control, &self.listing)?.map_or(Ok(()), Err)
    }
}

pub fn reconcile(config: &Config, links: [&Arc<Link>; 2]) -> Result<Tie> {
    let halves = match links.map(|link| Half::read(link, config)) {
        [Err(error), _] | [_, Err(error)] if error.kind() == ErrorKind::Unsupported => {
            return Err(error);
        }
        [Err(error), Err(_)] => return Err(error),
        [Err(error), Ok(rest)] => {
            return rest.check_files(&rest.control).map(|()| Tie::Broken(0, error));
        }
        [Ok(rest), Err(error)] => {
            return rest.check_files(&rest.control).map(|()| Tie::Broken(1, error));
        }
        [Ok(a), Ok(b)] => [a, b],
    };
    let lead = usize::from(halves[1].age() > halves[0].age());
    let (leader, follower) = (&halves[lead], &halves[1 - lead]);
    let (own, other) = (&leader.control, &follower.control);
    if own.layout != other.layout
        || own.epoch.number == other.epoch.number && own.history != other.history
    {
        return Err(split(config.dirs.each_ref()));
    }
    match leader.check_files(own) {
        Err(error) if error.kind() == ErrorKind::Unsupported || !follower.keeps_up_with(leader) => {
            return Err(error);
        }
        Err(error) => return follower.check_files(other).map(|()| Tie::Broken(lead, error)),
        Ok(()) if !follower.keeps_up_with(leader) => {
            return Ok(Tie::Broken(1 - lead, behind(follower.link.dir())));
        }
        Ok(()) => {}
    }
    match follower.check_files(own).and_then(|()| level(config, &halves, lead)) {
        Ok(tie) => tie,
        Err(error) if error.kind() == ErrorKind::Unsupported => Err(error),
        Err(error) => {
            at_fault(&config.dirs, &error).map(|side| Tie::Broken(side, error.clone())).ok_or(error)
        }
    }
}

/// The inner error is damage that both halves have.
fn level(config: &Config, halves: &[Half<'_>; 2], lead: Side) -> Result<Result<Tie>> {
    let control = &halves[lead].control;
    let (layout, first) = (control.layout, control.first());
    let mark = halves[1 - lead].control.mark.clamp(first, control.mark);
    for (side, half) in halves.iter().enumerate() {
        half.link.confirm_rank(&config.dirs[1 - side].path)?;
        store::replace_linked(&half.source, layout.segment_of(mark).through(control.highest))?;
    }
    let salvage =
        halves.each_ref().map(|half| Source::new(half.source.files.clone(), Purpose::Salvage));
    let mended = [Cell::new(0), Cell::new(0)];
    let permit = |side: Side, _, write: &mut dyn FnMut() -> Result<u64>| {
        write().map(|bytes| mended[side].set(mended[side].get() + bytes))
    };
    let mut weaver = Weaver::new(salvage.clone(), (control.epoch, Lsn::LIMIT), &permit);
    weaver.mend_last_block(first..mark)?;
    let (reached, _) = weaver.weave_all(mark..control.mark, control.mark)?;
    if control.state == LogState::Open {
        let limit = control.prepared_end();
        weaver.weave(reached..limit, limit, Extent::Whole)?;
    }
    let mut end = control.mark;
    for source in &salvage {
        match read::judge(source, control) {
            Err(damage) if damage.kind() == ErrorKind::Damaged => return Ok(Err(damage)),
            verdict => end = end.max(verdict?.end),
        }
    }

    let is_alike =
        |half: &Half<'_>| half.control == *control && half.sequences == halves[lead].sequences;
    if !halves.iter().all(|half| is_alike(half) && !half.needs_replacing) {
        // The follower's first. Each new file starts its sequence anew, and so looks the older.
        for side in [1 - lead, lead] {
            store::replace_kept(halves[side].link.dir(), control)?;
        }
    }
    let mut segments = &halves[0].listing.segments & &halves[1].listing.segments;
    segments.retain(|&number| number <= control.highest);
    let listing = Listing { has_control: true, segments, ..Listing::default() };
    halves
        .iter()
        .try_for_each(|half| tidy(half, &listing, control, config.erases.then_some(end)))?;
    Ok(Ok(Tie::Level(listing, mended.map(Cell::into_inner))))
}

/// Leaves only the files that are `kept`. The log erases what it finds in one
/// half, so with `erase_from` each is erased here.
fn tidy(half: &Half<'_>, kept: &Listing, control: &Control, erase_from: Option<Lsn>) -> Result<()> {
    half.source.close_files();
    for &number in &half.listing.segments {
        let is_spare = number < control.oldest();
        if let Some(end) = erase_from.filter(|&end| is_spare || end < control.layout.end_of(number))
        {
            erase_past(&half.source.files, number, if is_spare { Lsn::ZERO } else { end })?;
        }
        if !kept.segments.contains(&number) {
            half.link.dir().remove(&number.file_name())?;
        }
    }
    Ok(())
}
