//! How each half of a mirror is doing, as callers see it.

use std::fmt;
use std::path::PathBuf;

use super::found::{behind, rank_in, split};
use super::table::{Ruling, rule};
use crate::error::{Error, ErrorKind, Result};
use crate::format::half::Standing;
use crate::vfs::Dir;

/// One half of a mirror. See [`Wal::halves`](crate::Wal::halves).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Half {
    /// Its directory.
    pub dir: PathBuf,
    /// Whether it has all that is acknowledged.
    pub state: HalfState,
    /// Why not, unless it is in service.
    pub cause: Option<Error>,
    /// How many bad or missing bytes it has taken from the other half since the open, other than by being
    /// caught up. A count that rises tells of a dying disk.
    pub mended_bytes: u64,
}

/// Whether a half has all that is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HalfState {
    /// It has, and every commit waits for it.
    InService,
    /// It is being copied to.
    CatchingUp,
    /// It is missing, has failed or was too slow. An open log looks for it again and again.
    OutOfService,
}

impl HalfState {
    /// The variant's name in lower case, with `_` between words, as a label.
    pub fn name(self) -> &'static str {
        match self {
            HalfState::InService => "in_service",
            HalfState::CatchingUp => "catching_up",
            HalfState::OutOfService => "out_of_service",
        }
    }
}

impl fmt::Display for HalfState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name().replace('_', " "))
    }
}

/// The half in `dir` and then its partner, by what their files say. Nothing is locked, and a partner that
/// is known to be out of service is not touched, since it may hang.
pub fn halves_from_outside(dir: &Dir) -> Result<Vec<Half>> {
    let Some(own) = rank_in(dir)? else { return Ok(Vec::new()) };
    let partner = dir.sibling(own.partner.as_ref());
    let other = (own.rank.standing == Standing::Paired).then(|| {
        let plain =
            || Error::new(ErrorKind::NotFound, "this is no half any more").in_file(&partner.path);
        rank_in(&partner)?.ok_or_else(plain)
    });
    let causes = match other {
        None => [None, Some(behind(&partner))],
        Some(Err(error)) => [None, Some(error)],
        Some(Ok(other)) => match rule([Some(own.rank), Some(other.rank)]) {
            Ruling::Tie => [None, None],
            Ruling::Leads(0) => [None, Some(behind(&partner))],
            Ruling::Leads(_) => [Some(behind(dir)), None],
            _ => [None, Some(split([dir, &partner]))],
        },
    };
    let half = |(dir, cause): (&Dir, Option<Error>)| Half {
        dir: dir.path.clone(),
        state: if cause.is_some() { HalfState::OutOfService } else { HalfState::InService },
        cause,
        mended_bytes: 0,
    };
    Ok([dir, &partner].into_iter().zip(causes).map(half).collect())
}
