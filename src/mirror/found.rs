//! What a directory holds, as far as that decides whether it can be a half.

use std::sync::Arc;

use super::link::Link;
use super::table::{Ruling, rule};
use crate::error::{Error, ErrorKind, Result};
use crate::format::half::{HalfFile, Rank, Standing};
use crate::read;
use crate::store::{self, HALF, Listing, Lock, Source};
use crate::vfs::Dir;

pub enum Found {
    /// That is also how an unmounted disk looks.
    Empty,
    /// A log that has no mirror.
    Plain(Arc<Link>),
    Half(Arc<Link>, Rank),
    Unusable(Error),
}

impl Found {
    /// Locks the directory, unless it is empty.
    pub fn in_dir(dir: &Dir) -> Found {
        let look = || {
            if is_empty(dir)? {
                return Ok(Found::Empty);
            }
            let dir = dir.clone().creating_with(dir.permissions_of(store::CONTROL));
            Found::under(Link::new(Lock::take(&dir)?)?)
        };
        look().unwrap_or_else(Found::Unusable)
    }

    pub fn under(link: Arc<Link>) -> Result<Found> {
        Ok(match rank_in(link.dir())? {
            Some(half) => Found::Half(link, half.rank),
            None => Found::Plain(link),
        })
    }

    pub fn rank(&self) -> Option<Rank> {
        if let Found::Half(_, rank) = self { Some(*rank) } else { None }
    }

    /// Why this, which is in `dir`, is not in service.
    pub fn absence(&self, dir: &Dir) -> Error {
        match self {
            Found::Unusable(error) => return error.clone(),
            Found::Empty => Error::new(ErrorKind::NotFound, "a half of the mirror is missing or empty"),
            Found::Half(..) => return behind(dir),
            Found::Plain(_) => {
                let message = "this directory holds a log that is no half of the mirror; it is the newer one if a \
                               repair has rebuilt its control file; move away the one that you do not want";
                Error::new(ErrorKind::AlreadyExists, message)
            }
        }
        .in_file(&dir.path)
    }
}

pub fn behind(dir: &Dir) -> Error {
    Error::new(ErrorKind::Io, "this half is behind the other").in_file(&dir.path)
}

pub fn is_empty(dir: &Dir) -> Result<bool> {
    let listing = Listing::of(dir)?;
    let has_log = listing.has_control || listing.is_unfinished_copy || !listing.segments.is_empty();
    Ok(!has_log && !has_file(dir)?)
}

pub fn has_file(dir: &Dir) -> Result<bool> {
    Ok(dir.list()?.is_some_and(|names| names.iter().any(|name| name == HALF)))
}

/// The file `mirror`, if it counts. It does not beside a control file that has no mirror, unless it is
/// that of a log which seeks one.
pub fn rank_in(dir: &Dir) -> Result<Option<HalfFile>> {
    let control = Listing::of(dir)?.expect_log(dir).and_then(|()| store::read_control(dir));
    let half = has_file(dir)?.then(|| store::read_kept::<HalfFile>(dir));
    match (control.map(|control| control.features.has_mirror()), half) {
        (Err(error), _) | (_, Some(Err(error))) if error.kind() == ErrorKind::Unsupported => {
            Err(error)
        }
        (Ok(false), Some(Ok(half))) => {
            Ok(Some(half).filter(|it| it.rank.standing == Standing::Seeking))
        }
        (_, Some(Ok(half))) => Ok(Some(half)),
        (Ok(false), Some(Err(error))) if error.kind() != ErrorKind::Damaged => Err(error),
        (Ok(false), _) => Ok(None),
        (_, Some(Err(error))) | (Err(error), None) => Err(error),
        (Ok(true), None) => {
            Err(Error::damaged_with("a half has lost its file `mirror`").in_file(dir.join(HALF)))
        }
    }
}

/// Fails unless a half with the rank `other` is to be made like one with `own`.
pub fn check_follows((own, other): (Rank, Rank), dirs: [&Dir; 2]) -> Result<()> {
    if rule([Some(own), Some(other)]) == Ruling::Leads(0) { Ok(()) } else { Err(split(dirs)) }
}

/// Fails if a promotion has left the half in `other` behind with records that the survivor may lack.
pub fn check_given_up((own, other): (Rank, Rank), dirs: [&Dir; 2]) -> Result<()> {
    if own.pair == other.pair {
        return Ok(());
    }
    match dirs.map(|dir| store::read_control(dir).map(|control| control.history)) {
        [Ok(own), Ok(other)] if own != other => {
            let message = "this half was given up by a promotion, and may have records that the other \
                           lacks; move it away, and a new one is filled";
            Err(Error::new(ErrorKind::AlreadyExists, message).in_file(&dirs[1].path))
        }
        [Err(error), _] => Err(error),
        [_, Err(error)] if error.kind() == ErrorKind::Io && Listing::of(dirs[1])?.has_control => {
            Err(error)
        }
        _ => Ok(()),
    }
}

pub fn split(dirs: [&Dir; 2]) -> Error {
    let end_of = |dir: &Dir| {
        let control = store::read_control(dir)?;
        let source = Source::to_check(dir, control.layout, store::CONTROL)?;
        let limit = control.prepared_end();
        Ok::<_, Error>((
            read::whole_until(&source, control.epoch, control.mark..limit)?,
            control.history,
        ))
    };
    let [a, b] = dirs.map(|dir| match end_of(dir) {
        Ok((end, history)) => format!("{:?} ends at {end} in the history {history}", dir.path),
        Err(_) => format!("{:?} has an end that cannot be read", dir.path),
    });
    Error::damaged_with(format_args!(
        "its two halves have each gone on alone, or are of different mirrors: {a}, and {b}; move one \
         away, and promote the other"
    ))
}
