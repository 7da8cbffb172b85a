//! What an operator does to the files, and what a replica that outlives it all is told.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use pagewal::vfs::Vfs;
use pagewal::{Bookmark, ErrorKind, Wal};

use crate::faults::Harm;
use crate::model::{Checked, ensure};
use crate::world::World;

const CLONE: &str = "clone";

/// The files of a clone made of hard links, with what they held then.
pub type Linked = Vec<(OsString, Vec<u8>)>;

impl World<'_> {
    /// Moves the directory or the control file away under the writer, and back once that is closed.
    pub fn take_files(&mut self, wal: &Wal) -> Checked {
        let dir = Path::new(self.shape.dir);
        let path = if self.rng.bool() { dir.to_owned() } else { dir.join("control") };
        self.faults.note(|| format!("move {path:?} away"));
        self.faults.state().harm = self.harm().max(Harm::Error);
        self.disk.move_path(&path, "taken").unwrap();
        for _ in 0..self.rng.u8(..4) {
            self.perform_named(wal, "commit")?;
        }
        self.disk.advance(Duration::from_secs(1));
        self.catch_up()?;
        let end = wal.durable_end();
        self.perform_named(wal, "commit")?;
        ensure!(8, wal.durable_end() == end, "a commit succeeded a second after {path:?} had gone");
        self.close(wal)?;
        ensure!(8, !self.model.closed, "closing succeeded after {path:?} had gone");
        self.disk.move_path("taken", &path).unwrap();
        self.tally.add("files taken from a writer", 1);
        Ok(())
    }

    /// As `cp -al`. For use straight after a power cut, when the files hold nothing that could be lost.
    pub fn link_clone(&mut self) -> Checked {
        self.check_clone()?;
        self.faults.note(|| "link a clone".to_owned());
        let (disk, dir, clone) = (self.disk.clone(), Path::new(self.shape.dir), Path::new(CLONE));
        let _ = disk.delete_path(clone);
        let names = self.calmly(|_| {
            disk.create_dir(clone).and_then(|()| disk.sync_dir("/".as_ref())).unwrap();
            disk.list(dir).unwrap_or_default()
        });
        let link = |name: OsString| {
            disk.link_file(dir.join(&name), clone.join(&name)).ok()?;
            Some((name.clone(), disk.read_file(clone.join(name)).unwrap()))
        };
        self.linked = names.into_iter().filter_map(link).collect();
        Ok(())
    }

    pub fn check_clone(&mut self) -> Checked {
        for (name, bytes) in std::mem::take(&mut self.linked) {
            let found = self.disk.read_file(Path::new(CLONE).join(&name)).unwrap();
            ensure!(8, found == bytes, "{name:?} was written through a clone's link to it");
            self.tally.add("linked files checked", 1);
        }
        Ok(())
    }
}

/// The last record that a replica has applied.
#[derive(Clone, Copy)]
pub struct Replica {
    pub bookmark: Bookmark,
    /// The log has since lost that record, or begun a new history.
    pub has_diverged: bool,
}

/// Takes up from the bookmark of the last record that anyone read.
pub fn resume(world: &mut World<'_>, wal: &Wal) -> Checked {
    let Some(Replica { bookmark, has_diverged }) = world.replica else { return Ok(()) };
    match wal.resume(bookmark) {
        Ok(mut reader) => {
            ensure!(2, !has_diverged, "{bookmark:?} was resumed, though its record is lost");
            ensure!(2, reader.position() == bookmark.end(), "{bookmark:?} resumed elsewhere");
            world.tally.add("bookmarks resumed", 1);
            world.read(wal, &mut reader, wal.durable_end(), 3)
        }
        Err(error) if error.kind() == ErrorKind::Diverged => {
            let may_be_lost = world.harm() == Harm::Fatal && bookmark.end() > world.model.durable;
            ensure!(2, has_diverged || may_be_lost, "the record is there, but: {error}");
            world.tally.add("replicas told of a loss", 1);
            Ok(())
        }
        Err(error) => world.excuse_read(wal, &error, bookmark.slot_lsn()),
    }
}
