//! `dump --skip-damage`: the batches that are whole, and each gap between them.

use std::io;
use std::ops::Range;

use pagewal::inspect::{self, Salvaged};
use pagewal::{Error, Lsn, Record};
use serde_json::{Value, json};

use crate::args::Dump;
use crate::failure::{Failure, Outcome};
use crate::keys::Keychain;

pub enum Item<'a> {
    Record(Record<'a>),
    Gap(&'a Range<Lsn>, &'a Error),
}

/// Gives `take` each record and gap in the range, and then the first gap's damage.
pub fn read(
    dump: &Dump,
    mut take: impl FnMut(Item<'_>) -> io::Result<()>,
) -> Outcome<Option<Error>> {
    dump.check_order()?;
    let (keys, mut salvage) = (Keychain::read(&dump.keys)?, inspect::salvage(&dump.log.dir)?);
    keys.unlock(salvage.inspection(), &dump.log.dir)?;
    dump.from.map_or(Ok(()), |from| salvage.skip_to(from))?;
    let (mut left, mut first_damage) = (dump.limit.unwrap_or(u64::MAX), None);
    let is_wanted = |lsn| dump.to.is_none_or(|to| lsn < to);
    while left > 0 {
        match salvage.next_item()? {
            Some(Salvaged::Record(record)) if is_wanted(record.lsn()) => {
                if dump.matches(record.data()) {
                    left -= 1;
                    take(Item::Record(record))?;
                }
            }
            Some(Salvaged::Gap { range, damage, .. }) if is_wanted(range.start) => {
                take(Item::Gap(&range, &damage))?;
                first_damage.get_or_insert(damage);
            }
            _ => break,
        }
    }
    Ok(first_damage)
}

pub fn json(range: &Range<Lsn>, damage: &Error) -> Value {
    json!({
        "from_lsn": range.start.to_string(),
        "to_lsn": range.end.to_string(),
        "bytes": u64::from(range.end) - u64::from(range.start),
        "damage": Failure::from(damage.clone()).json(),
    })
}
