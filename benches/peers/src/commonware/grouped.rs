//! Group commit for a log that has a single writer, as an engine would put in front of it.

use std::mem;
use std::sync::{Condvar, Mutex};

use crate::logs::Log;

pub trait Writer: Send {
    fn append(&mut self, record: Vec<u8>);

    fn sync(&mut self);

    /// See [`Log::tidy`].
    fn tidy(&mut self);
}

/// A committer that finds no round under way writes and syncs for all who are waiting.
pub struct Grouped<W> {
    writer: Mutex<W>,
    queue: Mutex<Queue>,
    /// One for even rounds and one for odd, so that a round wakes only its own and the next leader.
    ended: [Condvar; 2],
}

#[derive(Default)]
struct Queue {
    records: Vec<Vec<u8>>,
    rounds_begun: usize,
    rounds_ended: usize,
}

impl<W> Grouped<W> {
    pub fn new(writer: W) -> Grouped<W> {
        Grouped { writer: writer.into(), queue: Mutex::default(), ended: Default::default() }
    }
}

impl<W: Writer> Log for Grouped<W> {
    fn append(&self, data: &[u8]) {
        let record = data.to_vec();
        self.writer.lock().expect("lock").append(record);
    }

    fn flush(&self) {
        self.writer.lock().expect("lock").sync();
    }

    fn commit(&self, data: &[u8]) {
        let record = data.to_vec();
        let mut queue = self.queue.lock().expect("lock");
        queue.records.push(record);
        let round = queue.rounds_begun + 1;
        let must_wait = |queue: &mut Queue| {
            queue.rounds_ended < round && queue.rounds_ended < queue.rounds_begun
        };
        queue = self.ended[round % 2].wait_while(queue, must_wait).expect("lock");
        if queue.rounds_ended >= round {
            return;
        }
        queue.rounds_begun = round;
        let records = mem::take(&mut queue.records);
        drop(queue);
        let mut writer = self.writer.lock().expect("lock");
        records.into_iter().for_each(|record| writer.append(record));
        writer.sync();
        drop(writer);
        self.queue.lock().expect("lock").rounds_ended = round;
        self.ended[round % 2].notify_all();
        self.ended[(round + 1) % 2].notify_one();
    }

    fn tidy(&self) {
        self.writer.lock().expect("lock").tidy();
    }
}
