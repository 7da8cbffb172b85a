//! Reserving, publishing and draining, on a ring of a few bytes with two lanes.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use loom::thread;

use super::{check, spawn};
use crate::lsn::Lsn;
use crate::ring::{Drain, Refusal, Reservation, Ring};
use crate::runtime::primitives::Mutex;

/// One byte short of the wrap.
const START: u64 = 63;
const PAD_UNIT: u64 = 4;

/// A ring whose byte at each position is the position's lowest, so that laps differ.
struct Stream {
    ring: Arc<Ring>,
    output: Mutex<Output>,
}

struct Output {
    drain: Drain,
    written: Lsn,
    batch_ends: Vec<Lsn>,
}

#[derive(Clone, Debug)]
struct Entry {
    range: Range<Lsn>,
    /// `None` for padding.
    follows: Option<Lsn>,
    ends_doze: bool,
}

fn content(from: Lsn, len: usize) -> Vec<u8> {
    (u64::from(from)..).take(len).map(|lsn| lsn as u8).collect()
}

impl Stream {
    fn new(size: usize) -> Rc<Stream> {
        let (ring, drain) = Ring::new(size, (1, 1), START.into(), &[]).unwrap();
        let output = Output { drain, written: START.into(), batch_ends: Vec::new() };
        Rc::new(Stream { ring, output: Mutex::new(output) })
    }

    /// Checks and releases what is published. Tells whether there was anything.
    fn drain(&self) -> bool {
        let output = &mut *self.output.lock();
        let (from, published) = (output.written, output.drain.poll());
        assert!(published.batch_end <= published.bytes);
        let bytes = output.drain.bytes(from, published.bytes).concat();
        assert_eq!(bytes, content(from, published.bytes.since(from) as usize));
        output.drain.release(published.bytes);
        output.written = published.bytes;
        output.batch_ends.push(published.batch_end);
        !bytes.is_empty()
    }

    fn make_room(&self) {
        if !self.drain() {
            thread::yield_now();
        }
    }

    fn append_within(&self, size: u64, bound: Lsn) -> Result<Entry, Refusal> {
        loop {
            match self.ring.reserve(size, || bound) {
                Ok(reservation) => return Ok(self.fill(reservation, 1)),
                Err(Refusal::RingFull(_)) => self.make_room(),
                Err(Refusal::Crowded) => thread::yield_now(),
                Err(refusal) => return Err(refusal),
            }
        }
    }

    fn append(&self, size: u64) -> Result<Entry, Refusal> {
        self.append_within(size, Lsn::LIMIT)
    }

    fn pad(&self, unit: u64) -> Entry {
        self.fill(self.ring.reserve_padding(|head| Ok(head.align_up(unit))).unwrap(), 0)
    }

    fn fill(&self, mut reservation: Reservation<'_>, records: u64) -> Entry {
        let (range, ends_doze) = (reservation.range(), reservation.ends_doze);
        while reservation.cursor() < range.end {
            match reservation.space() {
                0 => {
                    reservation.publish_progress();
                    self.make_room();
                }
                space => assert!(reservation.put(&content(reservation.cursor(), space))),
            }
        }
        let follows = (records > 0).then_some(reservation.follows);
        reservation.publish(records);
        Entry { range, follows, ends_doze }
    }

    /// Checks that `entries` are the whole stream, and that all of it drains.
    fn finish(&self, entries: impl IntoIterator<Item = Entry>) {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by_key(|entry| (entry.range.start, entry.range.end));
        let (mut ends, mut data_end, mut records) = (vec![Lsn::from(START)], START.into(), 0);
        for Entry { range, follows, .. } in entries {
            assert_eq!(Some(&range.start), ends.last(), "a gap or an overlap");
            if let Some(follows) = follows {
                assert_eq!(follows, data_end);
                (data_end, records) = (range.end, records + 1);
            }
            ends.push(range.end);
        }
        assert_eq!(self.ring.records(), records);
        self.drain();
        let output = self.output.lock();
        assert_eq!(Some(&output.written), ends.last());
        assert_eq!(output.batch_ends.last(), ends.last());
        assert!(output.batch_ends.is_sorted());
        assert!(output.batch_ends.iter().all(|end| ends.contains(end)), "half a batch counted");
    }
}

#[test]
fn the_drain_sees_only_bytes_that_have_been_copied() {
    check(2, || {
        let stream = Stream::new(16);
        let appends = [2, 3].map(|size| spawn(&stream, move |stream| stream.append(size).unwrap()));
        stream.drain();
        stream.finish(appends.map(|append| append.join().unwrap()));
    });
}

#[test]
fn a_reused_lane_vouches_for_its_last_holder() {
    check(2, || {
        let stream = Stream::new(16);
        let twice = spawn(&stream, |stream| [1, 1].map(|size| stream.append(size).unwrap()));
        let once = spawn(&stream, |stream| stream.append(1).unwrap());
        stream.drain();
        stream.finish(twice.join().unwrap().into_iter().chain([once.join().unwrap()]));
    });
}

#[test]
fn more_appenders_than_lanes_all_get_through() {
    check(2, || {
        let stream = Stream::new(16);
        let others = [(); 2].map(|()| spawn(&stream, |stream| stream.append(1).unwrap()));
        let own = stream.append(1).unwrap();
        stream.drain();
        stream.finish(others.map(|other| other.join().unwrap()).into_iter().chain([own]));
    });
}

#[test]
fn space_is_reused_only_after_the_drain_has_read_it() {
    check(2, || {
        let stream = Stream::new(4);
        let first = stream.append(4).unwrap();
        let appends = [(); 2].map(|()| spawn(&stream, |stream| stream.append(1).unwrap()));
        stream.drain();
        stream.finish(appends.map(|append| append.join().unwrap()).into_iter().chain([first]));
    });
}

#[test]
fn a_batch_larger_than_the_ring_streams_through_and_counts_only_whole() {
    check(3, || {
        let stream = Stream::new(4);
        let large = spawn(&stream, |stream| stream.append(10).unwrap());
        stream.drain();
        stream.drain();
        stream.finish([large.join().unwrap()]);
    });
}

#[test]
fn a_streaming_batch_and_its_neighbour_make_room_for_each_other() {
    check(3, || {
        let stream = Stream::new(4);
        let large = spawn(&stream, |stream| stream.append(6).unwrap());
        let small = stream.append(1).unwrap();
        stream.finish([small, large.join().unwrap()]);
    });
}

#[test]
fn an_append_follows_the_last_append_whatever_padding_lies_between() {
    check(3, || {
        let stream = Stream::new(32);
        let padding = spawn(&stream, |stream| [PAD_UNIT, 3 * PAD_UNIT].map(|to| stream.pad(to)));
        let appends = [2, 1].map(|size| stream.append(size).unwrap());
        stream.drain();
        stream.finish(padding.join().unwrap().into_iter().chain(appends));
    });
}

#[test]
fn a_padder_that_loses_a_race_does_not_change_what_an_append_follows() {
    check(3, || {
        let stream = Stream::new(32);
        let late = spawn(&stream, |stream| stream.pad(PAD_UNIT));
        let own = [stream.append(2).unwrap(), stream.pad(PAD_UNIT), stream.append(1).unwrap()];
        stream.finish(own.into_iter().chain([late.join().unwrap()]));
    });
}

#[test]
fn an_append_that_loses_the_last_space_leaves_no_trace() {
    check(3, || {
        let stream = Stream::new(16);
        let append = |stream: &Stream| stream.append_within(2, (START + 3).into());
        let other = spawn(&stream, append);
        let outcomes = [append(&stream), other.join().unwrap()];
        assert_eq!(outcomes.iter().flatten().count(), 1);
        stream.finish(outcomes.into_iter().flatten());
    });
}

#[test]
fn after_a_close_only_padding_moves_the_head() {
    check(4, || {
        let stream = Stream::new(16);
        let appends = spawn(&stream, |stream| [2, 1].map(|size| stream.append(size)));
        stream.ring.close();
        let head = stream.ring.head();
        let padding = stream.pad(PAD_UNIT);
        let accepted: Vec<_> = appends.join().unwrap().into_iter().flatten().collect();
        assert!(accepted.iter().all(|entry| entry.range.end <= head));
        assert_eq!(stream.ring.reserve(1, || Lsn::LIMIT).err(), Some(Refusal::Closed));
        stream.finish(accepted.into_iter().chain([padding]));
    });
}

#[test]
fn exactly_one_append_wakes_a_dozing_writer() {
    check(3, || {
        let stream = Stream::new(16);
        let appends = [(); 2].map(|()| spawn(&stream, |stream| stream.append(1).unwrap()));
        let dozed = stream.ring.doze(START.into());
        let entries = appends.map(|append| append.join().unwrap());
        assert_eq!(entries.iter().filter(|entry| entry.ends_doze).count(), usize::from(dozed));
        stream.finish(entries);
    });
}

#[test]
fn a_peek_that_an_append_overtakes_says_so() {
    check(3, || {
        let stream = Stream::new(4);
        let first = stream.append(2).unwrap();
        stream.drain();
        let appender = spawn(&stream, |stream| [1, 2].map(|size| stream.append(size).unwrap()));
        let mut bytes = [0; 2];
        if stream.ring.peek(START.into(), &mut bytes) {
            assert_eq!(bytes[..], content(START.into(), 2));
        }
        stream.finish(appender.join().unwrap().into_iter().chain([first]));
    });
}
