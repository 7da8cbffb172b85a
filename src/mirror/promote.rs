//! Promotion: a half becomes a log of its own, which may then gain a mirror again.

use std::time::Duration;

use super::found::{has_file, rank_in};
use super::link::store_rank;
use super::table::raised;
use crate::error::{Error, ErrorKind, Result};
use crate::format::half::{HalfFile, Rank, Standing};
use crate::read;
use crate::runtime::Host;
use crate::store::{self, Listing, Lock, Request, Store};
use crate::vfs::Dir;

/// Whether the control file in `dir` is a half's.
pub fn is_half(dir: &Dir) -> Result<bool> {
    let has_mirror = || Ok(store::read_control(dir)?.features.has_mirror());
    if Listing::of(dir)?.has_control { has_mirror() } else { Ok(false) }
}

/// The log gets a new history unless it had gone on alone, since the other half may be ahead. That is one
/// update of the control file, after which the log has no mirror. Storing the rank then only lets it adopt
/// an empty directory, or its old partner.
pub fn promote(lock: Lock) -> Result<Lock> {
    let (dir, scheduler) = (lock.dir.clone(), lock.dir.scheduler());
    Listing::of(&dir)?.expect_log(&dir)?;
    let has_file = has_file(&dir)?;
    let half = match has_file.then(|| store::read_kept::<HalfFile>(&dir)).transpose() {
        Err(error) if error.kind() == ErrorKind::Damaged => None,
        half => half?,
    };
    let store = Store::open(&Host::new(scheduler.clone()), lock)?;
    let has_mirror = store.control().features.has_mirror();
    if !has_mirror && !has_file {
        let message = "this log is no half of a mirror, so there is nothing to promote";
        return Err(Error::new(ErrorKind::InvalidOptions, message).in_file(&dir.path));
    }
    store.confirm()?;
    dir.sync()?;
    let was_alone = half.as_ref().is_some_and(|half| half.rank.standing != Standing::Paired);
    let lock = store.hand_over(|control| {
        if has_mirror && !was_alone {
            control.history = scheduler.random().into();
        }
        control.features.leave_out_mirror();
        control.take_note_of_features();
        Ok(())
    })?;
    let fresh = scheduler.random();
    let (rank, partner) = match half {
        Some(half) => (raised(half.rank, Standing::Seeking, fresh), half.partner),
        None => (first_rank(fresh), String::new()),
    };
    store_rank(&dir, rank, partner.as_ref()).map(|()| lock)
}

pub fn promote_closed(dir: Dir) -> Result<()> {
    let dir = dir.anchored()?;
    Listing::of(&dir)?.expect_log(&dir)?;
    promote(Lock::take(&dir.clone().creating_with(dir.permissions_of(store::CONTROL)))?).map(drop)
}

/// Tells whether the writer has stored the promotion. If not, the request is withdrawn.
pub fn ask_to_promote(dir: Dir, keep_waiting: &mut dyn FnMut() -> bool) -> Result<bool> {
    let dir = dir.anchored()?;
    let asked = rank_in(&dir)?.map(|half| half.rank);
    let Some(asked) = asked.filter(|rank| rank.standing != Standing::Paired) else {
        let message = "this is no half that has gone on alone; a running log notices that the other is \
                       gone within a second of its next append";
        return Err(Error::new(ErrorKind::InvalidOptions, message).in_file(&dir.path));
    };
    let request = Request::to_promote(&dir);
    request.alone(|| {
        request.make()?;
        let answered = read::poll(&dir, Duration::MAX, || {
            let goes_on = keep_waiting();
            if !request.is_made() {
                // An open deletes it too.
                let now = store::read_kept::<HalfFile>(&dir)?.rank;
                if now.standing == Standing::Seeking
                    || now.pair != asked.pair
                    || asked.standing == Standing::Seeking
                {
                    return Ok(Some(true));
                }
                request.make()?;
            }
            Ok((!goes_on).then_some(false))
        });
        request.delete()?;
        Ok(answered? == Some(true))
    })
}

/// That of a log which gains a mirror.
pub fn first_rank(pair: u64) -> Rank {
    Rank { pair, former: pair, generation: 1, standing: Standing::Seeking }
}
