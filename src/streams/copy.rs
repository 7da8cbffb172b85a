//! Copying the few live entries of old segments forward, so that those segments can go.

use std::sync::Arc;

use super::entries::{as_damage, entry_in};
use super::gate::{self, State};
use super::record::{Op, Record};
use super::reserve::Claim;
use crate::append::Gate;
use crate::codec::Batch;
use crate::error::{ErrorKind, Result};
use crate::format::record::HEADER_BYTES;
use crate::lsn::Lsn;
use crate::wal::Wal;

#[derive(Clone, Copy)]
struct Original {
    lsn: Lsn,
    id: u64,
    index: u64,
    len: u32,
}

/// Copies each entry whose batch starts below `end`, in batches of about `piece` bytes. Adds what they
/// take to `written`. They are not flushed.
pub fn copy_below(
    (wal, state): (&Wal, &Arc<State>),
    end: Lsn,
    (claim, piece): (Claim, u64),
    written: &mut u64,
) -> Result<()> {
    let mut originals = Vec::new();
    for (id, (first, locations)) in state.index.locations() {
        let old = locations.from(0).zip(first..).filter(|(at, _)| at.batch_start() < end);
        originals.extend(old.map(|(at, index)| Original { lsn: at.lsn, id, index, len: at.len }));
    }
    originals.sort_unstable_by_key(|original| original.lsn);

    let mut rest = &originals[..];
    while !rest.is_empty() {
        let mut size = 0;
        let fitting = rest.iter().take_while(|original| {
            size += 2 * HEADER_BYTES + u64::from(original.len);
            size <= piece
        });
        let mut some = rest.split_off(..fitting.count().max(1)).expect("counted").to_vec();
        *written += loop {
            some.retain(|original| {
                let lsn =
                    state.index.look(original.id, |stream| stream.from(original.index).next());
                lsn.flatten().is_some_and(|at| at.lsn == original.lsn)
            });
            match copy(wal, state, &some, claim) {
                Err(error) if error.kind() == ErrorKind::InvalidIndex => {}
                copied => break copied?,
            }
        };
    }
    Ok(())
}

/// `originals` are in the log's order. Gives how many bytes their copies take.
fn copy(wal: &Wal, state: &Arc<State>, originals: &[Original], claim: Claim) -> Result<u64> {
    let lsns = Vec::from_iter(originals.iter().map(|original| original.lsn));
    let (mut batch, mut front, mut taken) = (Batch::new(), Vec::new(), Ok(()));
    let read = wal.read_many(&lsns, |place, record| {
        let Original { lsn, id, index, .. } = originals[place];
        match entry_in(record, (id, index), lsn) {
            Ok(entry) => Record::Op(id, Op::Copy(index, entry)).add_to(&mut batch, &mut front),
            Err(error) => taken = Err(error),
        }
    });
    read.map_err(as_damage).and(taken)?;
    let state = state.clone();
    let gate: Gate = Arc::new(move |batch| gate::for_copies(&state, batch, &lsns, claim));
    let appended = wal.parts.appender.append_batch(&mut batch, Some(&gate))?;
    Ok(appended.end.since(appended.lsn))
}
