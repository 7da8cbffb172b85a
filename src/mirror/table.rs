//! The mirror's protocol as two pure tables: what a running mirror does next, and which half rules at an open.
//!
//! `docs/mirror.md` prints them, `model.rs` checks them, and the other files only carry them out.

use crate::format::half::{Rank, Standing};

/// Which half: 0 for the log's directory, 1 for its mirror.
pub type Side = usize;

/// Each phase but the first names the *survivor*, the half that is in service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Paired,
    /// The survivor is storing that it goes on alone. No change returns.
    Parting(Side),
    Alone(Side),
    /// The last bytes are being copied. No change starts, here and in the next two.
    Joining(Side),
    /// The survivor is storing that it is paired.
    Clearing(Side),
    /// The other half is storing that.
    Confirming(Side),
    /// The survivor could not store its rank. Every change fails.
    Stopped(Side),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// The half has failed, or lags by the timeout.
    Lost(Side),
    /// The half has made its new rank durable.
    Stored(Side),
    NotStored(Side),
    /// The operator says that the half which is out of service is gone for good.
    Promoted,
    /// Little is left to copy.
    Near,
    /// The other half holds everything, durably.
    Level,
}

/// A rank that a half is to store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// With the next generation.
    Raise(Side, Standing),
    /// The survivor's.
    Repeat(Side),
}

impl Phase {
    /// `None` if the change has no effect.
    pub fn after(self, change: Change) -> Option<(Phase, Option<Order>)> {
        use {Change::*, Order::*, Phase::*};
        Some(match (self, change) {
            (Paired, Lost(lost)) => (Parting(1 - lost), Some(Raise(1 - lost, Standing::Alone))),
            (Parting(s), Stored(by)) if by == s => (Alone(s), None),
            (Parting(s) | Clearing(s), NotStored(by)) if by == s => (Stopped(s), None),
            (Alone(s), Promoted) => (Parting(s), Some(Raise(s, Standing::Seeking))),
            (Alone(s), Near) => (Joining(s), None),
            (Joining(s), Lost(lost)) if lost != s => (Alone(s), None),
            (Joining(s), Level) => (Clearing(s), Some(Raise(s, Standing::Paired))),
            (Clearing(s), Stored(by)) if by == s => (Confirming(s), Some(Repeat(1 - s))),
            (Confirming(s), Stored(by)) if by != s => (Paired, None),
            (Confirming(s), Lost(lost) | NotStored(lost)) if lost != s => {
                (Parting(s), Some(Raise(s, Standing::Alone)))
            }
            _ => return None,
        })
    }

    pub fn survivor(self) -> Option<Side> {
        use Phase::*;
        match self {
            Paired => None,
            Parting(s) | Alone(s) | Joining(s) | Clearing(s) | Confirming(s) | Stopped(s) => {
                Some(s)
            }
        }
    }

    /// Whether a change goes to this half, and waits for it.
    pub fn serves(self, side: Side) -> bool {
        self.survivor().is_none_or(|survivor| survivor == side)
    }

    pub fn lets_changes_start(self) -> bool {
        !matches!(self, Phase::Joining(_) | Phase::Clearing(_) | Phase::Confirming(_))
    }

    /// Whether a change that every half in service has made may return with success. Otherwise:
    ///
    /// ```text
    /// log:  acknowledges a record that only the survivor has, and the power fails
    /// open: finds two halves that are paired, and one is damaged, so the stale one goes on
    /// ```
    pub fn lets_changes_return(self) -> bool {
        !matches!(self, Phase::Parting(_) | Phase::Stopped(_))
    }
}

/// The rank that follows `rank`. A promotion starts the pair `fresh`.
pub fn raised(rank: Rank, standing: Standing, fresh: u64) -> Rank {
    let next = Rank { generation: rank.generation + 1, standing, ..rank };
    match (rank.standing, standing) {
        (Standing::Paired | Standing::Alone, Standing::Seeking) => {
            Rank { pair: fresh, former: rank.pair, ..next }
        }
        _ => next,
    }
}

/// What an open makes of two halves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ruling {
    /// Each has all that was acknowledged.
    Tie,
    /// This half goes on alone.
    Leads(Side),
    /// This half cannot be read, and may be ahead.
    Missing(Side),
    /// Each may have records that the other lacks.
    Split,
}

/// `None` stands for a half whose rank cannot be read.
pub fn rule(ranks: [Option<Rank>; 2]) -> Ruling {
    let follows = |own: Rank, other: Rank| {
        let is_older = match own.pair == other.pair {
            true => own.generation < other.generation,
            false => own.pair == other.former,
        };
        is_older && own.standing == Standing::Paired
    };
    match ranks {
        [Some(a), Some(b)] if a == b && a.standing == Standing::Paired => Ruling::Tie,
        [Some(a), Some(b)] if follows(b, a) => Ruling::Leads(0),
        [Some(a), Some(b)] if follows(a, b) => Ruling::Leads(1),
        [Some(_), Some(_)] => Ruling::Split,
        [Some(a), None] if a.standing != Standing::Paired => Ruling::Leads(0),
        [None, Some(b)] if b.standing != Standing::Paired => Ruling::Leads(1),
        [Some(_), None] => Ruling::Missing(1),
        [None, _] => Ruling::Missing(0),
    }
}
