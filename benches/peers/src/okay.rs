//! okaywal, which checkpoints each full file by itself and then reuses it.

use std::io;
use std::path::Path;
use std::sync::{Mutex, mpsc};

use okaywal::{Configuration, Entry, EntryId, LogManager, LogVoid, SegmentReader, WriteAheadLog};

use crate::logs::{Log, Use};

pub struct Okay {
    log: WriteAheadLog,
    _open: mpsc::Sender<()>,
}

impl Okay {
    pub fn open(dir: &Path, purpose: Use) -> Okay {
        let config = Configuration::default_for(dir)
            .preallocate_bytes(16 << 20)
            .checkpoint_after_bytes(14 << 20)
            .buffer_bytes(1 << 20);
        let (_open, closed) = mpsc::channel();
        let log = if purpose.recycles() {
            config.open(LogVoid)
        } else {
            config.open(KeepAll(closed.into()))
        };
        Okay { log: log.expect("open"), _open }
    }
}

/// It has no append without a sync.
impl Log for Okay {
    fn append(&self, data: &[u8]) {
        let mut entry = self.log.begin_entry().expect("begin");
        entry.write_chunk(data).expect("write");
        entry.commit().expect("commit");
    }

    fn flush(&self) {}
}

/// Finishes no checkpoint while the log is open, so the log grows by new, preallocated files. That
/// is faster than extending one file.
#[derive(Debug)]
struct KeepAll(Mutex<mpsc::Receiver<()>>);

impl LogManager for KeepAll {
    fn recover(&mut self, _: &mut Entry<'_>) -> io::Result<()> {
        Ok(())
    }

    fn checkpoint_to(
        &mut self,
        _: EntryId,
        _: &mut SegmentReader,
        _: &WriteAheadLog,
    ) -> io::Result<()> {
        self.0.lock().expect("lock").recv().map_err(io::Error::other)
    }
}
