//! Uses the log from several threads until it is killed, printing what the log promises.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use pagewal::{Batch, ErrorKind, Lsn, Wal};

use testkit::support::shifted;

use crate::event::Event;
use crate::record::{self, BLOCK, Id, MIN_LEN};
use crate::{LOG, copies, options};

/// From one open to its close.
struct Run {
    id: u64,
    wal: Wal,
    close_at: Option<Instant>,
    /// With one size, new records start just where discarded and recycled ones did.
    equal_len: Option<usize>,
    /// Whether some appends are only written out, which can make the log use the page cache.
    writes_out: bool,
    /// How long a thread may pause after an append.
    pause: Duration,
    /// The end of some recent batch.
    recent: AtomicU64,
}

/// If the log `is_remote`, its writes are slow and its committers pause between commits.
pub fn write(root: &Path, is_remote: bool, mut rng: Rng) {
    loop {
        let open = if is_remote { options::open_remote } else { options::open };
        let wal = open(&root.join(LOG), &mut rng);
        let (id, end) = (rng.u64(..), wal.recovery().end);
        Event::Opened(end, id).print();
        let lifetime =
            (rng.u8(..4) == 0 && !is_remote).then(|| Duration::from_millis(rng.u64(..100)));
        let overhead = options::overhead(&wal);
        let run = &Run {
            id,
            wal,
            close_at: lifetime.map(|lifetime| Instant::now() + lifetime),
            equal_len: rng.bool().then(|| record::len_for_size(BLOCK >> rng.u8(..3)) - overhead),
            writes_out: rng.u8(..if is_remote { 4 } else { 2 }) == 0,
            pause: Duration::from_millis(if is_remote { 8 } else { 0 }),
            recent: AtomicU64::new(end.into()),
        };
        // Only some logs have an archiver, because waiting for it slows recycling.
        if run.wal.recovery().created && rng.bool() {
            copies::create_slot(&run.wal);
        }
        // A cut may come before anything is appended, to see if what was recovered stays.
        thread::sleep(Duration::from_millis(rng.choice([0, 0, 10]).unwrap()));
        if run.equal_len.is_some() {
            let id = Id { run: id, thread: u8::MAX, number: 0 };
            let len = record::len_to_boundary(shifted(run.wal.end_lsn(), overhead as i64));
            run.wal.append(&id.payload(len, true)).unwrap();
        }
        thread::scope(|scope| {
            for thread in 0..if is_remote { 8 } else { rng.u8(1..=6) } {
                let rng = rng.fork();
                scope.spawn(move || run.append(thread, rng));
            }
            scope.spawn(|| run.follow());
            scope.spawn(|| copies::archive(root, &run.wal, || run.goes_on()));
            if rng.bool() {
                let delay = Duration::from_millis(rng.u64(..80));
                scope.spawn(move || {
                    thread::sleep(delay);
                    copies::back_up(root, &run.wal, run.id);
                });
            }
            run.checkpoint(&mut rng);
        });
        run.wal.close().unwrap();
        Event::Closed(run.wal.durable_end()).print();
    }
}

impl Run {
    fn goes_on(&self) -> bool {
        self.close_at.is_none_or(|close_at| Instant::now() < close_at)
    }

    fn append(&self, thread: u8, mut rng: Rng) {
        let mut next = Id { run: self.id, thread, number: 0 };
        let mut batch = Batch::new();
        while self.goes_on() {
            let count = if rng.u8(..3) == 0 { rng.u32(2..6) } else { 1 };
            let last = Id { number: next.number + count - 1, ..next };
            let appended = if count == 1 {
                self.wal.append(&last.payload(self.len(&mut rng), true))
            } else {
                batch.clear();
                for id in (next.number..=last.number).map(|number| Id { number, ..next }) {
                    batch.push(&id.payload(self.len(&mut rng), id == last));
                }
                self.wal.append_batch(&mut batch)
            };
            let appended = appended.unwrap();
            next.number += count;
            self.recent.store(appended.end.into(), Ordering::Relaxed);
            match rng.u8(..8) {
                0 | 1 => {}
                2 if self.writes_out => self.wal.write_out(appended.lsn).unwrap(),
                _ => {
                    self.wal.flush(appended.lsn).unwrap();
                    Event::Committed(appended.end, last).print();
                }
            }
            thread::sleep(self.pause.mul_f64(rng.f64()));
        }
    }

    fn len(&self, rng: &mut Rng) -> usize {
        self.equal_len.unwrap_or_else(|| match rng.u8(..100) {
            0 => rng.usize(MIN_LEN..150_000),
            1..30 => rng.usize(MIN_LEN..3 * BLOCK),
            _ => rng.usize(MIN_LEN..300),
        })
    }

    fn checkpoint(&self, rng: &mut Rng) {
        let mut recycled = 0;
        while self.goes_on() {
            let lsn = Lsn::from(self.recent.load(Ordering::Relaxed));
            thread::sleep(Duration::from_millis(rng.u64(..40)));
            Event::Checkpointing(lsn).print();
            self.wal.checkpoint(lsn).unwrap();
            Event::Checkpointed(lsn).print();
            if rng.u8(..8) == 0 {
                self.wal.switch_segment().unwrap();
            }
            while recycled < self.wal.stats().segments_recycled {
                Event::Recycled(self.wal.durable_end()).print();
                recycled += 1;
            }
        }
    }

    fn follow(&self) {
        while self.goes_on() {
            match self.follow_until_overtaken() {
                Err(error) if error.kind() == ErrorKind::Trimmed => {}
                followed => followed.unwrap(),
            }
        }
    }

    fn follow_until_overtaken(&self) -> pagewal::Result<()> {
        let mut reader = self.wal.read_from(self.wal.durable_end())?;
        while self.goes_on() {
            match reader.next_record()? {
                Some(record) => Event::Followed(record.end(), Id::of(&record)).print(),
                None => _ = reader.wait(Duration::from_millis(10))?,
            }
        }
        Ok(())
    }
}
