//! The contenders behind one interface. None compresses.

use std::ops::Range;
use std::path::Path;

use pagewal::streams::{Change, Entries, Streams};
use protobuf::well_known_types::BytesValue;
use raft_engine::{Command, Engine, LogBatch, ReadableSize};

use crate::raft_log::Chunks;
use crate::reads::{self, index_in};

/// Entries for one stream, each of which begins with its index, and perhaps a trim.
pub struct Write<'a> {
    pub stream: u64,
    pub entries: &'a [BytesValue],
    pub trim: Option<u64>,
}

/// What one thread reuses.
#[derive(Default)]
pub struct Buffers {
    change: Change,
    entries: Entries,
    batch: LogBatch,
    messages: Vec<BytesValue>,
}

pub trait Store: Sync {
    fn write(&self, write: Write<'_>, is_durable: bool, buffers: &mut Buffers);

    /// Gives the index in each entry to `visit`.
    fn read(
        &self,
        stream: u64,
        range: Range<u64>,
        buffers: &mut Buffers,
        visit: &mut dyn FnMut(u64),
    );

    fn end(&self, stream: u64) -> u64;

    /// What its user has to call now and then to get space back.
    fn reclaim(&self) {}
}

pub fn open(name: &str, dir: &Path, streams: u64) -> Box<dyn Store> {
    match name {
        "pagewal" => Box::new(Streams::open(dir).expect("open")),
        "raft-engine" => {
            // Files as large as pagewal's, and about as many, so that both reclaim within the run.
            let config = raft_engine::Config {
                target_file_size: ReadableSize::mb(16),
                purge_threshold: ReadableSize::mb(128),
                ..crate::logs::raft_engine_config(dir, true)
            };
            Box::new(Engine::open(config).expect("open"))
        }
        _ => Box::new(Vec::from_iter((0..streams).map(|stream| {
            let dir = dir.join(stream.to_string());
            std::fs::create_dir(&dir).expect("create");
            Chunks::open(&dir, 1)
        }))),
    }
}

impl Store for Streams {
    fn write(&self, write: Write<'_>, is_durable: bool, Buffers { change, .. }: &mut Buffers) {
        change.clear();
        for entry in write.entries {
            change.push(write.stream, index_in(&entry.value), &entry.value);
        }
        write.trim.inspect(|&index| change.trim(write.stream, index));
        if is_durable { self.commit(change) } else { self.append(change) }.expect("write");
    }

    fn read(
        &self,
        stream: u64,
        range: Range<u64>,
        buffers: &mut Buffers,
        visit: &mut dyn FnMut(u64),
    ) {
        Streams::read(self, stream, range, usize::MAX, &mut buffers.entries).expect("read");
        buffers.entries.iter().for_each(|(_, entry)| visit(index_in(entry)));
    }

    fn end(&self, stream: u64) -> u64 {
        self.range(stream).map_or(1, |range| range.end)
    }
}

impl Store for Engine {
    fn write(&self, write: Write<'_>, is_durable: bool, Buffers { batch, .. }: &mut Buffers) {
        batch.add_entries::<reads::Entries>(write.stream, write.entries).expect("add");
        write.trim.inspect(|&index| batch.add_command(write.stream, Command::Compact { index }));
        Engine::write(self, batch, is_durable).expect("write");
    }

    fn read(
        &self,
        stream: u64,
        range: Range<u64>,
        buffers: &mut Buffers,
        visit: &mut dyn FnMut(u64),
    ) {
        let messages = &mut buffers.messages;
        messages.clear();
        self.fetch_entries_to::<reads::Entries>(stream, range.start, range.end, None, messages)
            .expect("read");
        messages.iter().for_each(|entry| visit(index_in(&entry.value)));
    }

    fn end(&self, stream: u64) -> u64 {
        self.last_index(stream).map_or(1, |last| last + 1)
    }

    fn reclaim(&self) {
        self.purge_expired_files().expect("purge");
    }
}

/// Each has a thread and files of its own.
impl Store for Vec<Chunks> {
    fn write(&self, write: Write<'_>, is_durable: bool, _: &mut Buffers) {
        let entries =
            write.entries.iter().map(|entry| (index_in(&entry.value), entry.value.clone()));
        self[write.stream as usize].change(entries, write.trim, is_durable);
    }

    fn read(&self, _: u64, _: Range<u64>, _: &mut Buffers, _: &mut dyn FnMut(u64)) {
        unreachable!("it takes part in changes only");
    }

    fn end(&self, stream: u64) -> u64 {
        self[stream as usize].end()
    }
}
