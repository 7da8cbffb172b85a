//! What the simulated disk cannot show alone: a file system that reserves no space, and which files
//! are open.

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use pagewal::sim::SimDisk;
use pagewal::vfs::{Blocks, File, OpenMode, SyncKind, Vfs};

use crate::rig::*;
use crate::spec::control;
use crate::support::*;

#[derive(Clone, Debug)]
struct Plain {
    disk: SimDisk,
    /// Each file that is open only for reading holds a clone.
    readers: Arc<()>,
}

struct PlainFile {
    file: Box<dyn File>,
    _reader: Option<Arc<()>>,
}

impl Plain {
    fn rig() -> (Rig, Arc<()>) {
        let (rig, readers) = (Rig::on(SimDisk::with_threads(0)), Arc::new(()));
        let plain = Plain { disk: rig.disk.clone(), readers: readers.clone() };
        (rig.with(|options| options.vfs(plain)), readers)
    }
}

impl Vfs for Plain {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        let (file, _reader) =
            (self.disk.open(path, mode)?, (!mode.write).then(|| self.readers.clone()));
        Ok(Box::new(PlainFile { file, _reader }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.disk.list(dir)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.disk.create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.disk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.disk.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.disk.sync_dir(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.disk.lock(path)
    }

    fn blocks(&self, path: &Path) -> io::Result<Blocks> {
        self.disk.blocks(path)
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        self.disk.absolute(path)
    }
}

impl File for PlainFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buf, offset)
    }

    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        self.file.write_at(bufs, offset)
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn allocate(&self, _size: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn sync(&self, kind: SyncKind) -> io::Result<()> {
        self.file.sync(kind)
    }
}

#[test]
fn where_space_cannot_be_reserved_a_segment_is_filled_even_under_bulk_load() {
    let (rig, _) = Plain::rig();
    let a = commit(&rig.open(), 3 * SEGMENT);
    assert_eq!(replayed(&rig.open()), [a]);
}

#[test]
fn closing_a_log_closes_the_files_of_a_reader_that_outlives_it() {
    let (rig, readers) = Plain::rig();
    let wal = rig.open();
    let (a, before) = (commit(&wal, 100), Arc::strong_count(&readers));
    let mut reader = wal.replay().unwrap();
    assert_eq!((entries(&mut reader), Arc::strong_count(&readers)), (vec![a], before + 1));
    wal.close().unwrap();
    assert_eq!(Arc::strong_count(&readers), before);
}

#[test]
fn a_segment_that_is_released_while_a_reader_opens_it_is_not_kept_open() {
    let (rig, readers) = Plain::rig();
    let wal = Arc::new(rig.open());
    let idle_reader = Mutex::new(wal.replay().unwrap());
    let end = [100, SEGMENT].map(|size| commit(&wal, size))[1].end;
    // With a segment to spare, the released file keeps its name and its header.
    eventually("the next segment is prepared", || rig.control(control::HIGHEST) > 2);
    let (mut reader, before) = (wal.replay().unwrap(), Arc::strong_count(&readers));
    let engine = wal.clone();
    rig.disk.on_call(move |call| {
        if is_read(call) && engine.first_lsn() < end {
            engine.checkpoint(end).unwrap();
            let is_trimmed = || idle_reader.lock().unwrap().next_record().is_err();
            eventually("the segment is released", is_trimmed);
        }
        None
    });
    assert_eq!(reader.next_record().unwrap().unwrap().end(), at(100));
    rig.heal();
    assert_eq!(Arc::strong_count(&readers), before);
}
