//! Random operations, checked against a list of records, under every sync method.
//!
//! A failure prints its seed. Setting `PAGEWAL_SEED` to it repeats the same operations.

use std::io::IoSlice;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use pagewal::sync::Method;
use pagewal::{Appended, CommitDelay, DirectIo, ErrorKind, Lsn, Options, Reader, Wal};

use crate::support::*;

const STEPS: usize = 400;

#[test]
fn random_operations_match_the_model_under_every_method_with_direct_io() {
    run_under_every_method(DirectIo::Auto);
}

#[test]
fn random_operations_match_the_model_under_every_method_with_buffered_io() {
    run_under_every_method(DirectIo::Never);
}

fn run_under_every_method(direct_io: DirectIo) {
    let seed = Seed::new();
    let mut rng = Rng::with_seed(seed.0);
    for &method in Method::available() {
        println!("{method}, {direct_io:?}");
        let dir = temp_dir();
        let mut run = Run::new(rng.fork(), dir.path(), method, direct_io);
        for _ in 0..STEPS {
            run.step();
            run.check_positions();
        }
        run.reopen(method, direct_io);
        run.replay();
    }
}

/// Sizes only take effect when the log is created, and must do no harm afterwards.
fn random_options(rng: &mut Rng, method: Method, direct_io: DirectIo) -> Options {
    let page = (4 * KIB) << rng.u32(0..5);
    let fixed = CommitDelay::Fixed { delay: Duration::from_micros(50), siblings: rng.u32(0..2) };
    Options::new()
        .sync_method(method)
        .direct_io(direct_io)
        .page_size(page)
        .segment_size((SEGMENT as u64) << rng.u32(0..3))
        .buffer_size(page * rng.u32(2..20) as usize)
        .commit_delay([CommitDelay::Adaptive, CommitDelay::None, fixed][below(rng, 3)])
        .flush_interval([Duration::from_millis(1), Duration::MAX][below(rng, 2)])
}

/// Draws the same numbers whatever the width of `usize`.
fn below(rng: &mut Rng, limit: usize) -> usize {
    rng.u32(..limit as u32) as usize
}

struct Run<'a> {
    rng: Rng,
    dir: &'a Path,
    method: Method,
    direct_io: DirectIo,
    wal: Wal,
    /// A reader that lives across steps, and the index of the record that it gives next.
    follower: Option<(Reader, usize)>,

    /// Everything from the checkpoint on.
    records: Vec<Entry>,
    checkpoint: Lsn,
    /// The least that the durable end may be. Background flushes can take it further.
    durable: Lsn,
    end: Lsn,
}

impl<'a> Run<'a> {
    fn new(mut rng: Rng, dir: &'a Path, method: Method, direct_io: DirectIo) -> Run<'a> {
        let wal = random_options(&mut rng, method, direct_io).open(dir).unwrap();
        let (end, records, follower) = (wal.end_lsn(), Vec::new(), None);
        let (checkpoint, durable) = (end, end);
        Run { rng, dir, method, direct_io, wal, follower, records, checkpoint, durable, end }
    }

    fn step(&mut self) {
        match self.rng.u32(0..100) {
            0..25 => self.append(),
            25..35 => self.append_vectored(),
            35..47 => self.append_batch(),
            47..57 => self.commit(),
            57..65 => self.flush(),
            65..70 => self.write_out(),
            70..75 => self.checkpoint(),
            75..80 => self.replay(),
            80..85 => self.read_from(),
            85..93 => self.follow(),
            93..97 => self.pass_a_wrong_lsn(),
            97..99 => self.reopen(self.method, self.direct_io),
            _ => self.visit_with_another_method(),
        }
    }

    /// Mostly small; sometimes ending at or near a boundary; sometimes past ring and segment.
    fn data(&mut self) -> Vec<u8> {
        let len = match self.rng.u32(0..20) {
            0..2 => 0,
            2..12 => below(&mut self.rng, 300),
            12..16 => below(&mut self.rng, 3 * PAGE),
            16..19 => {
                let unit = (4 * KIB as u64) << self.rng.u32(0..5);
                let start = u64::from(self.end) + HEADER as u64;
                let short_by = [0, 0, 1, HEADER - 1, HEADER][below(&mut self.rng, 5)];
                ((start.next_multiple_of(unit) - start) as usize).saturating_sub(short_by)
            }
            _ => below(&mut self.rng, 3 * SEGMENT),
        };
        payload(self.rng.u64(..), len)
    }

    /// The index and position of a record, or of the end.
    fn boundary(&mut self) -> (usize, Lsn) {
        let index = below(&mut self.rng, self.records.len() + 1);
        (index, self.records.get(index).map_or(self.end, |entry| entry.lsn))
    }

    fn note_batch(&mut self, appended: Appended, lsns: &[Lsn], records: Vec<Vec<u8>>) {
        assert_eq!((appended.follows, appended.lsn), (self.end, self.end));
        assert_eq!(lsns.len(), records.len());
        for (index, data) in records.into_iter().enumerate() {
            let next = lsns.get(index + 1).copied();
            let (lsn, end) = (lsns[index], next.unwrap_or(appended.end));
            assert!(lsn < end);
            self.records.push(Entry { lsn, end, ends_batch: next.is_none(), data });
        }
        self.end = appended.end;
    }

    fn append(&mut self) {
        let data = self.data();
        let appended = self.wal.append(&data).unwrap();
        self.note_batch(appended, &[appended.lsn], vec![data]);
    }

    fn append_vectored(&mut self) {
        let parts: Vec<_> = (0..self.rng.u32(0..4)).map(|_| self.data()).collect();
        let slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
        let appended = self.wal.append_vectored(&slices).unwrap();
        self.note_batch(appended, &[appended.lsn], vec![parts.concat()]);
    }

    fn append_batch(&mut self) {
        let records: Vec<_> = (0..self.rng.u32(0..6)).map(|_| self.data()).collect();
        let mut batch = batch_of(&records);
        let appended = self.wal.append_batch(&mut batch).unwrap();
        self.note_batch(appended, &batch.lsns().collect::<Vec<_>>(), records);
    }

    fn commit(&mut self) {
        let data = self.data();
        let appended = self.wal.commit(&data).unwrap();
        self.note_batch(appended, &[appended.lsn], vec![data]);
        self.durable = self.end;
    }

    fn flush(&mut self) {
        let (index, lsn) = self.boundary();
        self.wal.flush(lsn).unwrap();
        assert!(self.wal.is_durable(lsn));
        let last_of_batch = self.records[index..].iter().find(|entry| entry.ends_batch);
        self.durable = self.durable.max(last_of_batch.map_or(self.end, |entry| entry.end));
    }

    fn write_out(&mut self) {
        let (_, lsn) = self.boundary();
        self.wal.write_out(lsn).unwrap();
    }

    fn checkpoint(&mut self) {
        let (index, lsn) = self.boundary();
        let result = self.wal.checkpoint(lsn);
        if self.records[..index].last().is_some_and(|before| !before.ends_batch) {
            assert_fails(result, ErrorKind::InvalidLsn, &[]);
            return;
        }
        result.unwrap();
        self.records.drain(..index);
        (self.checkpoint, self.durable) = (lsn, self.durable.max(lsn));
        let follower = self.follower.take();
        self.follower =
            follower.and_then(|(reader, next)| Some((reader, next.checked_sub(index)?)));
    }

    /// Checks that `reader` gives the records from `index` to a durable end, and counts them.
    fn read(&self, reader: &mut Reader, index: usize) -> usize {
        let (found, expected) = (entries(reader), &self.records[index..]);
        for (at, entry) in found.iter().enumerate() {
            assert_eq!(Some(entry), expected.get(at));
        }
        if let Some(last) = found.last() {
            assert!(last.ends_batch && last.end <= self.wal.durable_end(), "{last:?}");
        }
        if let Some(unread) = expected.get(found.len()) {
            assert!(unread.lsn >= self.durable, "a durable record was not read: {unread:?}");
        }
        found.len()
    }

    fn replay(&mut self) {
        self.read(&mut self.wal.replay().unwrap(), 0);
    }

    fn read_from(&mut self) {
        let (index, lsn) = self.boundary();
        self.read(&mut self.wal.read_from(lsn).unwrap(), index);
    }

    fn follow(&mut self) {
        let (index, lsn) = self.boundary();
        let (mut reader, next) =
            self.follower.take().unwrap_or_else(|| (self.wal.read_from(lsn).unwrap(), index));
        let count = self.read(&mut reader, next);
        self.follower = Some((reader, next + count));
    }

    /// One past a boundary is inside a record's header, or past the end.
    fn pass_a_wrong_lsn(&mut self) {
        let wrong = shifted(self.boundary().1, 1);
        assert_fails(self.wal.read_from(wrong), ErrorKind::InvalidLsn, &[]);
        assert_fails(self.wal.checkpoint(wrong), ErrorKind::InvalidLsn, &[]);
        assert_fails(self.wal.read_from(shifted(self.checkpoint, -1)), ErrorKind::Trimmed, &[]);
    }

    fn reopen(&mut self, method: Method, direct_io: DirectIo) {
        self.wal.close().unwrap();
        self.wal = random_options(&mut self.rng, method, direct_io).open(self.dir).unwrap();
        let recovery = self.wal.recovery();
        assert!(recovery.clean && !recovery.created, "{recovery:?}");
        assert_eq!((recovery.end, recovery.dropped_bytes), (self.end, 0));
        (self.follower, self.durable) = (None, self.end);
    }

    fn visit_with_another_method(&mut self) {
        let methods = Method::available();
        let method = methods[below(&mut self.rng, methods.len())];
        let direct_io = [DirectIo::Auto, DirectIo::Never][below(&mut self.rng, 2)];
        self.reopen(method, direct_io);
        self.commit();
        self.replay();
        self.reopen(self.method, self.direct_io);
    }

    fn check_positions(&mut self) {
        assert_eq!((self.wal.first_lsn(), self.wal.end_lsn()), (self.checkpoint, self.end));
        let durable = self.wal.durable_end();
        assert!(durable >= self.durable, "{durable} is short of {}", self.durable);
        let ends_batch = |entry: &Entry| entry.ends_batch && entry.end == durable;
        assert!(durable == self.checkpoint || self.records.iter().any(ends_batch), "{durable}");
        self.durable = durable;
    }
}
