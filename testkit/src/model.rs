//! What the log has said, and so what it owes. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::SystemTime;

use fastrand::Rng;
use pagewal::{Appended, Batch, History, Lsn, Record, Recovery, Wal};

/// An error is a message that starts with "promise N broken".
pub type Checked<T = ()> = Result<T, String>;

#[macro_export]
macro_rules! ensure {
    ($promise:expr, $holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!("promise {} broken: {}", $promise, format_args!($($message)+)));
        }
    };
}
pub use ensure;

use crate::support;
pub use crate::support::HEADER;

/// Bytes that no other record has, at no cost: a random piece of one pool of noise. Every other
/// stretch of that can be compressed.
pub fn payload(rng: &mut Rng, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let kinds = [support::payload, support::wordy];
        (0..32).flat_map(|seed| kinds[seed as usize % 2](seed, 32 << 10)).collect()
    });
    &NOISE[rng.u32(..(NOISE.len() - len) as u32) as usize..][..len]
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub lsn: Lsn,
    pub end: Lsn,
    /// The start and the end of the frame that holds it; its own if it is plain.
    pub stored: (Lsn, Lsn),
    pub batch_end: Lsn,
    pub starts_batch: bool,
    pub data: &'static [u8],
    /// The log was durable up to here before this was appended, and the record says so.
    pub vouches: Lsn,
    /// It was not appended before this.
    pub time: SystemTime,
}

/// Where a batch went: each record's LSN, and the end.
#[derive(Debug)]
pub struct Placed(pub Vec<Lsn>, pub Lsn);

impl Placed {
    pub fn alone(appended: Appended) -> Placed {
        Placed(vec![appended.lsn], appended.end)
    }

    pub fn of(batch: &Batch, appended: Appended) -> Placed {
        Placed(batch.lsns().collect(), appended.end)
    }

    /// As the format places plain records.
    pub fn plain(start: Lsn, batch: &[&[u8]]) -> Placed {
        let mut end = start;
        let step = |data: &&[u8]| {
            let next = (u64::from(end) + (HEADER + data.len()) as u64).into();
            std::mem::replace(&mut end, next)
        };
        Placed(batch.iter().map(step).collect(), end)
    }
}

/// The positions in the control file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub checkpoint: Lsn,
    pub note: Vec<u8>,
    /// Those that are not lost.
    pub slots: BTreeMap<String, Lsn>,
    /// Those with a limit, which here is always zero.
    pub limited: BTreeSet<String>,
    pub lost: BTreeSet<String>,
}

impl Stored {
    pub fn of(wal: &Wal) -> Stored {
        let checkpoint = wal.last_checkpoint();
        let mut stored =
            Stored { checkpoint: checkpoint.lsn, note: checkpoint.note, ..Stored::default() };
        for slot in wal.slots() {
            stored.limited.extend(slot.limit.map(|_| slot.name.clone()));
            match slot.is_lost() {
                true => _ = stored.lost.insert(slot.name),
                false => _ = stored.slots.insert(slot.name, slot.lsn),
            }
        }
        stored
    }

    /// What every change ends with.
    pub fn lose_slots(&mut self) {
        let is_due =
            |name: &&String| self.slots.get(*name).is_some_and(|&lsn| lsn < self.checkpoint);
        self.lost.extend(Vec::from_iter(self.limited.iter().filter(is_due).cloned()));
        self.slots.retain(|name, _| !self.lost.contains(name));
    }

    pub fn remove_slot(&mut self, name: &str) {
        let _ = (self.slots.remove(name), self.limited.remove(name), self.lost.remove(name));
    }

    pub fn first(&self) -> Lsn {
        self.slots.values().copied().fold(self.checkpoint, Lsn::min)
    }

    pub fn set_checkpoint(&mut self, lsn: Lsn, note: &[u8]) {
        if lsn >= self.checkpoint {
            (self.checkpoint, self.note) = (lsn, note.to_vec());
        }
    }
}

#[derive(Default)]
pub struct Model {
    /// Every record that was accepted and that no recovery has discarded.
    pub records: BTreeMap<Lsn, Entry>,
    /// A failed `commit`, which may have been appended but was given no position.
    pub doubtful: Option<&'static [u8]>,
    /// What the last open returned.
    pub opened: Lsn,
    /// Must survive anything.
    pub durable: Lsn,
    /// Must survive a kill.
    pub written: Lsn,
    pub stored: Stored,
    /// Changes that failed, and so may or may not have been stored.
    pub attempted: Vec<Stored>,
    /// `None` until an open has shown it.
    pub history: Option<History>,
    /// `close` succeeded, and nothing has been tried since.
    pub closed: bool,
}

impl Model {
    /// `vouches` and `time` are from before the append.
    pub fn append(
        &mut self,
        Placed(lsns, batch_end): Placed,
        batch: &[&'static [u8]],
        (vouches, time): (Lsn, SystemTime),
    ) {
        assert_eq!(lsns.len(), batch.len());
        let end_of = |index: usize| lsns.get(index + 1).copied().unwrap_or(batch_end);
        let mut index = 0;
        for frame in lsns.chunk_by(|&lsn, &next| u64::from(next) == u64::from(lsn) + 1) {
            let stored = (frame[0], end_of(index + frame.len() - 1));
            for &lsn in frame {
                let (end, data, starts_batch) = (end_of(index), batch[index], index == 0);
                let entry =
                    Entry { lsn, end, stored, batch_end, starts_batch, data, vouches, time };
                self.records.insert(lsn, entry);
                index += 1;
            }
        }
    }

    pub fn acknowledge(&mut self, end: Lsn, durable: bool) {
        self.written = self.written.max(end);
        if durable {
            self.durable = self.durable.max(end);
        }
    }

    /// The first record at or after `lsn`.
    pub fn next(&self, lsn: Lsn) -> Option<Entry> {
        self.records.range(lsn..).next().map(|(_, entry)| *entry)
    }

    /// Any record that starts at or after `from`.
    pub fn pick(&self, rng: &mut Rng, from: Lsn) -> Option<Entry> {
        let last = self.records.range(from..).next_back()?.1;
        self.next(rng.u64(u64::from(from)..=last.lsn.into()).into())
    }

    /// Where the recovered records end, if an open that failed may have padded over the first that was lost.
    pub fn end_before_padding(&self, wal: &Wal) -> pagewal::Result<Lsn> {
        let mut last = self.durable.max(wal.first_lsn());
        let mut reader = wal.read_from(last)?;
        while let Some(record) = reader.next_record()? {
            last = record.end();
        }
        let end = wal.recovery().end;
        Ok(self.records.range(last..).next().map_or(end, |(&lost, _)| lost.min(end)))
    }

    pub fn check_boundary(&self, what: &str, end: Lsn) -> Checked {
        let before = self.records.range(..end).next_back();
        let whole = before.is_none_or(|(_, entry)| entry.batch_end <= end);
        ensure!(3, whole, "{what}, {end}, is inside a batch");
        Ok(())
    }

    /// Checks the record that a reader gave after standing at `position`.
    pub fn check_record(&mut self, position: Lsn, record: &Record<'_>) -> Checked<Entry> {
        let lsn = record.lsn();
        if !self.records.contains_key(&lsn)
            && let Some(data) = self.doubtful.take_if(|data| *data == record.data())
        {
            self.append(
                Placed(vec![lsn], record.end()),
                &[data],
                (Lsn::ZERO, SystemTime::UNIX_EPOCH),
            );
        }
        let known = self.records.get(&lsn).is_some_and(|entry| entry.data == record.data());
        ensure!(2, known, "the record read at {lsn} was refused, discarded or never appended");
        let entry = self.records[&lsn];
        let follows = self.next(position).is_some_and(|next| next.lsn == lsn);
        ensure!(2, follows && record.end() == entry.end, "reading went from {position} to {lsn}");
        let agrees = record.ends_batch() == (entry.end == entry.batch_end);
        ensure!(3, agrees, "the record at {lsn} is wrong about the end of its batch");
        Ok(entry)
    }

    /// Checks a reader that stopped at `position` and had to get to `end`.
    pub fn check_caught_up(&self, position: Lsn, end: Lsn) -> Checked {
        let missed = self.next(position).is_some_and(|entry| entry.lsn < end);
        ensure!(2, !missed, "reading stopped at {position}, short of {end}");
        self.check_boundary("where reading stopped", position)
    }

    /// Judges what an open returned, and takes it as the new truth. `cache_lost` tells of a power
    /// cut or a failed write or sync since the last one. Gives how many records were discarded.
    pub fn recover(&mut self, recovery: &Recovery, cache_lost: bool) -> Checked<usize> {
        let (end, Model { opened, durable, written, .. }) = (recovery.end, &*self);
        ensure!(4, !recovery.created || *opened == Lsn::ZERO, "the whole log has vanished");
        ensure!(4, end >= *opened, "an open returned {opened}, and a later one only {end}");
        ensure!(1, end >= *durable, "{durable} was durable, but the log ends at {end}");
        ensure!(1, cache_lost || end >= *written, "{written} was written, but a kill left {end}");
        let quiet = recovery.clean && recovery.dropped_bytes == 0;
        ensure!(5, quiet || !self.closed, "a closed log was reported as {recovery:?}");
        self.check_boundary("the recovered end", end)?;
        (self.opened, self.durable, self.written, self.closed) = (end, end, end, false);
        Ok(self.records.split_off(&end).len())
    }

    /// Judges the history, checkpoint and slots that an open returned.
    pub fn recover_stored(&mut self, wal: &Wal) -> Checked {
        let (found, history) = (Stored::of(wal), self.history.replace(wal.history()));
        ensure!(2, history.is_none_or(|old| old == wal.history()), "a restart changed the history");
        let known =
            self.stored == Stored::default() || self.maybe_stored().any(|one| *one == found);
        ensure!(1, known, "{:?} was stored, but {found:?} is found", self.stored);
        (self.stored, self.attempted) = (found, Vec::new());
        Ok(())
    }

    pub fn maybe_stored(&self) -> impl Iterator<Item = &Stored> {
        self.attempted.iter().chain([&self.stored])
    }

    /// Ends the log at `end`, in a new history.
    pub fn cut(&mut self, end: Lsn) {
        for stored in self.attempted.iter_mut().chain([&mut self.stored]) {
            if stored.checkpoint > end {
                (stored.checkpoint, stored.note) = (end, Vec::new());
            }
            stored.slots.values_mut().for_each(|slot| *slot = end.min(*slot));
        }
        for lsn in [&mut self.opened, &mut self.durable, &mut self.written] {
            *lsn = end.min(*lsn);
        }
        self.history = None;
    }
}
