//! Flips a bit of a record that is provably durable, demands an error that locates it, and flips it
//! back so that the run can go on.

use std::path::{Path, PathBuf};

use pagewal::{Error, ErrorKind, Lsn};

use crate::model::{Checked, Entry, ensure};
use crate::world::World;

impl World<'_> {
    /// For use straight after a power cut, when nothing is cached that the flip could make durable.
    pub fn damage(&mut self) -> Checked {
        let Some((victim, at)) = self.pick_victim() else { return Ok(()) };
        self.flip(at);
        let error = self.find_damage(victim)?;
        let (file, offset) = self.locate(victim.lsn.into());
        let located = error.lsn() == Some(victim.lsn)
            && error.offset() == Some(offset)
            && error.path().is_some_and(|path| path.ends_with(file));
        let exact = error.kind() == ErrorKind::Damaged && located;
        ensure!(5, exact, "damage at {} was reported as: {error}", victim.lsn);
        self.flip(at);
        Ok(())
    }

    /// A record or frame that replay reads and that is provably durable, and one of its bytes.
    pub fn pick_victim(&mut self) -> Option<(Entry, u64)> {
        let model = &self.model;
        let vouched =
            model.records.range(model.opened..model.durable).map(|(_, e)| e.vouches).max();
        let proven = vouched.unwrap_or_default().max(model.opened);
        let first = model.maybe_stored().map(|stored| stored.checkpoint).max()?;
        // Half the time above the last open's mark, where only a later record can vouch for it.
        let from = if self.rng.bool() { first.max(model.opened) } else { first };
        let entry = model.pick(&mut self.rng, from).filter(|entry| entry.stored.1 <= proven)?;
        let victim = Entry { lsn: entry.stored.0, end: entry.stored.1, ..entry };
        Some((victim, self.rng.u64(u64::from(victim.lsn)..victim.end.into())))
    }

    fn find_damage(&mut self, victim: Entry) -> Checked<Error> {
        let wal = match self.open_unchecked() {
            Ok(wal) => wal,
            Err(error) => {
                self.tally.add("damage found by open", 1);
                return Ok(error);
            }
        };
        let lsn = victim.lsn;
        ensure!(5, wal.recovery().end > lsn, "damage at {lsn} was dropped as a torn tail");
        self.accept(&wal)?;
        let mut reader = wal.replay().unwrap();
        let error = loop {
            match reader.next_record() {
                Err(error) => break error,
                Ok(record) => {
                    let before = record.is_some_and(|record| record.lsn() < lsn);
                    ensure!(2, before, "reading went past damage at {lsn}");
                }
            }
        };
        self.tally.add("damage found by reading", 1);
        self.exit(Some(wal.into())).map(|()| error)
    }

    fn locate(&self, lsn: u64) -> (PathBuf, u64) {
        let name = format!("{:016x}.wal", lsn / self.shape.segment);
        (PathBuf::from(self.shape.dir).join(name), self.shape.page + lsn % self.shape.segment)
    }

    pub fn flip(&mut self, lsn: u64) {
        self.faults.note(|| format!("flip a bit at {}", Lsn::from(lsn)));
        let (path, offset) = self.locate(lsn);
        self.flip_in(&path, offset);
    }

    /// Flips a bit in the header of the segment that holds `lsn`.
    pub fn flip_header(&mut self, lsn: u64) {
        let path = self.locate(lsn).0;
        self.faults.note(|| format!("flip a bit in the header of {path:?}"));
        self.flip_in(&path, lsn % 4096);
    }

    /// Makes the block that holds `lsn` unreadable, and gives where that starts.
    pub fn spoil(&mut self, lsn: u64) -> Checked<Lsn> {
        self.check_clone()?;
        let (path, offset) = self.locate(lsn);
        self.faults.note(|| format!("make {path:?} unreadable at {offset}"));
        self.disk.make_unreadable(path, offset).unwrap();
        self.tally.add("unreadable blocks", 1);
        Ok((lsn - offset % 4096).into())
    }

    fn flip_in(&mut self, path: &Path, offset: u64) {
        // A clone shares the damage.
        self.linked.retain(|(name, _)| !path.ends_with(name));
        // A missing or short file is for the open that follows to complain of.
        let Ok(mut bytes) = self.disk.read_file(path) else { return };
        if let Some(byte) = bytes.get_mut(offset as usize) {
            *byte ^= 1 << (offset % 8);
            self.disk.write_file(path, &bytes).unwrap();
        }
    }
}
