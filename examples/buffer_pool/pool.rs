//! A store of account balances, one to a page, with a cache too small to hold them all.
//!
//! It keeps the write-ahead rule: no page reaches its file before the log has its last change.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use pagewal::vfs::{OsVfs, Vfs};
use pagewal::{Batch, Lsn, Wal};

pub const PAGES: u8 = 32;
const FRAMES: usize = 12;
/// Within one sector, so never torn. Larger pages need their image logged after each checkpoint.
const PAGE_BYTES: u64 = 16;

pub struct Page {
    id: u8,
    /// The record that last changed it; `Lsn::ZERO` if none has.
    pub lsn: Lsn,
    pub balance: i64,
    is_dirty: bool,
}

pub struct Pool {
    pub wal: Wal,
    file: File,
    /// The least recently used comes first.
    frames: VecDeque<Page>,
}

impl Pool {
    /// Opens the store, and redoes each logged change that its page lacks.
    pub fn open(dir: &Path) -> io::Result<Pool> {
        let wal = Wal::open(dir.join("log"))?;
        let path = dir.join("pages");
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.set_len(u64::from(PAGES) * PAGE_BYTES)?;
        OsVfs.sync_dir(dir)?;

        let mut reader = wal.replay()?;
        let mut pool = Pool { wal, file, frames: VecDeque::new() };
        while let Some(record) = reader.next_record()? {
            let &[id, amount] = record.data() else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            pool.apply(record.lsn(), id, amount as i8)?;
        }
        Ok(pool)
    }

    /// Changes two pages, all or nothing. It does not wait for the disk unless it evicts a page.
    pub fn transfer(&mut self, from: u8, to: u8, amount: i8) -> io::Result<()> {
        let (changes, mut batch) = ([(from, -amount), (to, amount)], Batch::new());
        changes.iter().for_each(|&(id, amount)| batch.push(&[id, amount as u8]));
        self.wal.append_batch(&mut batch)?;
        batch.lsns().zip(changes).try_for_each(|(lsn, (id, amount))| self.apply(lsn, id, amount))
    }

    /// Makes every page durable, and only then lets the log forget their changes.
    pub fn checkpoint(&mut self) -> io::Result<()> {
        while !self.frames.is_empty() {
            self.evict()?;
        }
        self.file.sync_all()?;
        Ok(self.wal.checkpoint(self.wal.end_lsn())?)
    }

    pub fn page(&mut self, id: u8) -> io::Result<&mut Page> {
        let cached = self.frames.iter().position(|page| page.id == id);
        let page = match cached.and_then(|index| self.frames.remove(index)) {
            Some(page) => page,
            None => self.load(id)?,
        };
        if self.frames.len() == FRAMES {
            self.evict()?;
        }
        self.frames.push_back(page);
        Ok(self.frames.back_mut().expect("just pushed"))
    }

    fn apply(&mut self, lsn: Lsn, id: u8, amount: i8) -> io::Result<()> {
        let page = self.page(id)?;
        if page.lsn < lsn {
            page.balance += i64::from(amount);
            (page.lsn, page.is_dirty) = (lsn, true);
        }
        Ok(())
    }

    fn load(&mut self, id: u8) -> io::Result<Page> {
        let mut fields = [[0; 8]; 2];
        self.file.seek(SeekFrom::Start(u64::from(id) * PAGE_BYTES))?;
        self.file.read_exact(fields.as_flattened_mut())?;
        let (lsn, balance) = (u64::from_le_bytes(fields[0]).into(), i64::from_le_bytes(fields[1]));
        Ok(Page { id, lsn, balance, is_dirty: false })
    }

    fn evict(&mut self) -> io::Result<()> {
        if let Some(page) = self.frames.front().filter(|page| page.is_dirty) {
            // The write-ahead rule. It costs nothing if that record is durable already.
            self.wal.flush(page.lsn)?;
            let fields = [u64::from(page.lsn).to_le_bytes(), page.balance.to_le_bytes()];
            self.file.seek(SeekFrom::Start(u64::from(page.id) * PAGE_BYTES))?;
            self.file.write_all(fields.as_flattened())?;
        }
        self.frames.pop_front();
        Ok(())
    }
}
