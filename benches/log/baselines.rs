//! What the log is measured against: the bare device, and the log that anyone would write by hand.

use std::fs;
use std::io::{BufWriter, IoSlice, Seek, Write};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::MmapMut;
use pagewal::vfs::{File, OpenMode, OsVfs, SyncKind, Vfs};

use crate::harness::{Outcome, spread};

const BLOCK: usize = 4096;
const RECORD_HEADER: usize = 24;

/// Prints how near pagewal comes to a `device` that wrote only the payloads, of `size` bytes each.
pub fn print_share_of_device(outcome: &Outcome, pagewal: usize, device: usize, size: usize) {
    let ratio = outcome.ratio(pagewal, device);
    let growth = (size + RECORD_HEADER) as f64 / size as f64;
    println!("  pagewal to the growing device: {}", spread(ratio));
    println!(
        "  the same counting {RECORD_HEADER}-byte headers: {}, of {:.0} per second",
        spread(ratio.map(|ratio| ratio * growth)),
        outcome.median(device, |turn| turn.per_second) / growth,
    );
}

/// Aligned direct writes and `fdatasync`, with nothing else.
pub struct Device {
    file: Box<dyn File>,
    memory: Mutex<MmapMut>,
    size: u64,
    commits: AtomicU64,
}

impl Device {
    const PIECE: usize = 4 << 20;

    /// Over an empty file, which [`fill`](Self::fill) grows to `size`.
    pub fn growing(dir: &Path, size: u64) -> Device {
        let path = dir.join("device");
        let mut mode = OpenMode::CREATE;
        mode.direct = true;
        let file = OsVfs.open(&path, mode).or_else(|_| OsVfs.open(&path, OpenMode::CREATE));
        let (file, size) = (file.expect("open"), size.next_multiple_of(Device::PIECE as u64));
        file.sync(SyncKind::Full).expect("sync");
        let mut memory = MmapMut::map_anon(Device::PIECE).expect("map");
        // The log's ring has huge pages too.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        fastrand::fill(&mut memory);
        Device { file, memory: memory.into(), size, commits: AtomicU64::new(0) }
    }

    /// Over a file that has been written once, so that no sync has metadata to commit.
    pub fn filled(dir: &Path, size: u64) -> Device {
        let device = Device::growing(dir, size);
        device.file.allocate(size).expect("allocate");
        device.fill();
        device
    }

    fn write(&self, len: usize, offset: u64) {
        let memory = self.memory.lock().expect("lock");
        let written = self.file.write_at(&[IoSlice::new(&memory[..len])], offset);
        assert_eq!(written.expect("write"), len);
    }

    /// Writes the whole file in large pieces, and syncs it once.
    pub fn fill(&self) {
        self.fill_in_parts(self.size);
    }

    /// The same, with a sync after each `part`, as a log makes at the end of a segment.
    pub fn fill_in_parts(&self, part: u64) {
        for offset in (0..self.size).step_by(Device::PIECE) {
            self.write(Device::PIECE, offset);
            let end = offset + Device::PIECE as u64;
            if end.is_multiple_of(part) || end == self.size {
                self.file.sync(SyncKind::Data).expect("sync");
            }
        }
    }

    pub fn read(&self) {
        let mut memory = self.memory.lock().expect("lock");
        for offset in (0..self.size).step_by(Device::PIECE) {
            assert_eq!(self.file.read_at(&mut memory, offset).expect("read"), Device::PIECE);
        }
    }

    /// Writes the next block, and syncs it.
    pub fn commit(&self) {
        self.write(BLOCK, self.commits.fetch_add(1, Relaxed) * BLOCK as u64 % self.size);
        self.file.sync(SyncKind::Data).expect("sync");
    }
}

/// A length prefix and a 1 MiB buffer behind a lock. It has no checksum.
pub struct ByHand {
    writer: Mutex<BufWriter<fs::File>>,
    file: fs::File,
}

impl ByHand {
    pub fn new(dir: &Path) -> ByHand {
        let file = fs::File::create(dir.join("by-hand")).expect("create");
        let writer = BufWriter::with_capacity(1 << 20, file.try_clone().expect("clone"));
        ByHand { writer: writer.into(), file }
    }

    /// Over a file that has been written once, so that no sync has metadata to commit.
    pub fn recycled(dir: &Path) -> ByHand {
        let log = ByHand::new(dir);
        (0..4096).for_each(|_| log.append(&[0; BLOCK]));
        log.flush();
        log.rewind();
        log
    }

    pub fn rewind(&self) {
        self.writer.lock().expect("lock").rewind().expect("seek");
    }

    pub fn append(&self, data: &[u8]) {
        let mut writer = self.writer.lock().expect("lock");
        writer.write_all(&(data.len() as u32).to_le_bytes()).expect("write");
        writer.write_all(data).expect("write");
    }

    /// Syncs outside the lock, so that the kernel can merge concurrent syncs.
    pub fn flush(&self) {
        self.writer.lock().expect("lock").flush().expect("write");
        self.file.sync_data().expect("sync");
    }
}
