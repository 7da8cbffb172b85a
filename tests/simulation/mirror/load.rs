//! A log of records or of streams behind one face, each with its oracle.

use std::time::SystemTime;

use fastrand::Rng;
use pagewal::streams::Streams;
use pagewal::{Half, Health, History, Lsn, Options, Scrubbed, Wal};
use testkit::model::{Checked, Model, Placed, ensure, payload};
use testkit::streams::{Model as StreamsModel, change_of, contents_of, difference};
use testkit::support::batch_of;

use super::troubles::HALVES;
use crate::setup::{Setup, Shape};

#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Log {
    Records(Wal),
    Streams(Streams),
}

macro_rules! either {
    ($($name:ident -> $result:ty;)+) => {
        impl Log {
            $(pub fn $name(&self) -> $result {
                match self {
                    Log::Records(log) => log.$name(),
                    Log::Streams(log) => log.$name(),
                }
            })+
        }
    };
}

either! {
    halves -> Vec<Half>;
    health -> Health;
    history -> History;
    first_lsn -> Lsn;
    end_lsn -> Lsn;
    flush_all -> pagewal::Result<()>;
    scrub -> pagewal::Result<Scrubbed>;
    promote -> pagewal::Result<()>;
    close -> pagewal::Result<()>;
    recovery -> &pagewal::Recovery;
}

/// The inner error is the log's.
pub type Outcome = Checked<pagewal::Result<()>>;

#[derive(Default)]
pub struct Oracle {
    pub model: Model,
    /// For streams: what they were after each change that may be the last, by its end.
    states: Option<Vec<(Lsn, StreamsModel)>>,
    /// An open has failed, and may have put something else where the last changes were.
    pub is_doubtful: bool,
}

impl Oracle {
    pub fn new(has_streams: bool) -> Oracle {
        let states = has_streams.then(|| vec![(Lsn::ZERO, StreamsModel::default())]);
        Oracle { states, ..Oracle::default() }
    }

    pub fn open(&self, options: &Options) -> pagewal::Result<Log> {
        match self.states {
            None => options.open(HALVES[0]).map(Log::Records),
            Some(_) => options.open_streams(HALVES[0]).map(Log::Streams),
        }
    }

    /// Takes what an open has found as the new truth. Tells whether that is clear.
    pub fn recover(&mut self, log: &Log, is_cache_lost: bool) -> Checked<pagewal::Result<bool>> {
        let (durable, end) = (self.model.durable, log.recovery().end);
        let (Log::Streams(streams), Some(states)) = (log, &mut self.states) else {
            let mut found = log.recovery().clone();
            if let (Log::Records(wal), true) = (log, std::mem::take(&mut self.is_doubtful)) {
                found.end = self.model.end_before_padding(wal).unwrap_or(end);
            }
            self.model.recover(&found, is_cache_lost)?;
            // Within the padding no reader can start.
            self.model.opened = end;
            self.model.acknowledge(end, true);
            return Ok(self.read(log)?.map(|()| true));
        };
        self.model.recover(log.recovery(), is_cache_lost)?;
        let found = match contents_of(streams, 0..u64::MAX) {
            Ok(found) => found,
            Err(error) => return Ok(Err(error)),
        };
        let place = |lsn| states.iter().rposition(|&(at, _)| at <= lsn).unwrap_or(0);
        let possible = &states[place(if self.is_doubtful { durable } else { end })..=place(end)];
        let fitting = Vec::from_iter(possible.iter().filter(|(_, it)| it.contents == found));
        let difference = difference(&found, &states[place(end)].1.contents);
        ensure!(2, !fitting.is_empty(), "{difference:?}");
        let is_clear = fitting.iter().all(|(_, other)| *other == fitting[0].1);
        (*states, self.is_doubtful) = (vec![(Lsn::ZERO, fitting[0].1.clone())], false);
        Ok(Ok(is_clear))
    }

    pub fn append(
        &mut self,
        log: &Log,
        (shape, setup): (&Shape, &Setup),
        rng: &mut Rng,
    ) -> pagewal::Result<()> {
        match (log, &mut self.states) {
            (Log::Streams(streams), Some(states)) => {
                let before = &states.last().unwrap().1;
                let steps = before.random_steps(rng, 0..4, (9000, 4));
                if let Some(after) = before.after(&steps) {
                    states.push((streams.append(&mut change_of(&steps))?.end, after));
                }
            }
            (Log::Records(wal), _) => {
                let lens = Vec::from_iter((0..rng.u8(1..4)).map(|_| shape.record_len(rng, setup)));
                let records = Vec::from_iter(lens.into_iter().map(|len| payload(rng, len)));
                let mut batch = batch_of(&records);
                let placed = wal.append_batch(&mut batch).map(|it| Placed::of(&batch, it))?;
                self.model.append(placed, &records, (Lsn::ZERO, SystemTime::UNIX_EPOCH));
            }
            _ => unreachable!(),
        }
        Ok(())
    }

    /// Reads all that the log keeps.
    pub fn read(&mut self, log: &Log) -> Outcome {
        let wal = match log {
            Log::Records(wal) => wal,
            Log::Streams(streams) => {
                let expected = &self.states.as_ref().unwrap().last().unwrap().1.contents;
                let found = contents_of(streams, 0..u64::MAX).map(|it| difference(&it, expected));
                ensure!(2, !matches!(found, Ok(Some(_))), "{found:?}");
                return Ok(found.map(drop));
            }
        };
        let (end, mut position) = (wal.durable_end(), wal.first_lsn());
        self.model.records = self.model.records.split_off(&position);
        let mut reader = match wal.replay() {
            Ok(reader) => reader,
            Err(error) => return Ok(Err(error)),
        };
        loop {
            match reader.next_record() {
                Ok(Some(record)) => position = self.model.check_record(position, &record)?.end,
                Ok(None) => return self.model.check_caught_up(position, end).map(Ok),
                Err(error) => return Ok(Err(error)),
            }
        }
    }

    pub fn read_one(&self, wal: &Wal, rng: &mut Rng) -> Outcome {
        let Some(entry) = self.model.pick(rng, wal.first_lsn()) else { return Ok(Ok(())) };
        let mut data = Vec::new();
        let read = wal.read_at(entry.lsn, &mut data);
        ensure!(2, read.is_err() || data == entry.data, "the record at {} differs", entry.lsn);
        Ok(read.map(drop))
    }
}
