//! The segmented journal of commonware-storage, on its tokio runtime. It cannot reuse files.
//!
//! The contiguous journal is built on the same buffers, and also writes an index of offsets.

mod grouped;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use commonware_runtime::Runner as _;
use commonware_runtime::buffer::paged::{CacheRef, page_size};
use commonware_runtime::tokio::{self as runtime, Context, Runner};
use commonware_storage::journal::segmented::variable::{Config, Journal};
use grouped::{Grouped, Writer};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::logs::Log;

const SECTION_BYTES: u64 = 64 << 20;

pub fn open(dir: &Path) -> impl Log + use<> {
    Grouped::new(Sections::open(dir))
}

struct Sections {
    /// Each of its calls takes it and gives it back.
    journal: Option<Journal<Context, Bytes>>,
    section: u64,
    /// How far the section is filled.
    offset: u64,
    runtime: Handle,
    /// The runtime lasts only as long as its first task, which this thread runs until told to stop.
    host: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Sections {
    fn open(dir: &Path) -> Sections {
        let runner = Runner::new(runtime::Config::new().with_storage_directory(dir));
        let ((opened, is_open), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let thread = thread::spawn(move || {
            runner.start(async move |context| {
                let size = |size| NonZeroUsize::new(size).expect("a size");
                let config = Config {
                    partition: "log".into(),
                    compression: None,
                    codec_config: (..).into(),
                    page_cache: CacheRef::new(page_size(4096), size(256)),
                    write_buffer: size(1 << 20),
                };
                let journal = Journal::init(context, config).await.expect("open");
                opened.send((journal, Handle::current())).expect("send");
                _ = stopped.await;
            });
        });
        let (journal, runtime) = is_open.recv().expect("open");
        let host = Some((stop, thread));
        Sections { journal: Some(journal), section: 0, offset: 0, runtime, host }
    }

    fn take(&mut self) -> Journal<Context, Bytes> {
        self.journal.take().expect("a journal")
    }
}

impl Writer for Sections {
    fn append(&mut self, record: Vec<u8>) {
        let (journal, record) = (self.take(), Bytes::from(record));
        let appended = self.runtime.block_on(journal.append(self.section, &record));
        let (journal, offset, _) = appended.expect("append");
        (self.journal, self.offset) = (Some(journal), offset);
    }

    /// A section ends only here, so no other has anything to sync.
    fn sync(&mut self) {
        let journal = self.take();
        self.journal = Some(self.runtime.block_on(journal.sync(self.section)).expect("sync"));
        if self.offset >= SECTION_BYTES {
            (self.section, self.offset) = (self.section + 1, 0);
        }
    }

    fn tidy(&mut self) {
        let journal = self.take();
        self.journal = Some(self.runtime.block_on(journal.prune(self.section)).expect("prune").0);
    }
}

impl Drop for Sections {
    fn drop(&mut self) {
        let _inside = self.runtime.enter();
        self.journal = None;
        if let Some((stop, thread)) = self.host.take() {
            drop(stop);
            thread.join().expect("runtime");
        }
    }
}
