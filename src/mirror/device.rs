//! The device over two devices: a file system in which the log's directory is both halves.
//!
//! The log above it sees one directory, and a failure only once no half is left. Its own checks of its
//! files become checks of each half here. Any other path leads to the file system beneath.

use std::any::Any;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use super::call::{Reach, call};
use super::file::MirroredFile;
use super::link::Link;
use super::names::Node;
use super::pair::Pair;
use super::twin::Twin;
use crate::error::Error;
use crate::store::LOCK;
use crate::vfs::{Blocks, File, Identity, OpenMode, Runtime, Vfs, is_gone};

#[derive(Clone)]
pub struct Device {
    twin: Arc<Twin>,
    beneath: Arc<dyn Vfs>,
}

/// The halves stay locked until this is dropped.
struct Locks(Arc<Pair>);

impl Drop for Locks {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Device {
    pub fn new(twin: &Arc<Twin>) -> Device {
        Device { twin: twin.clone(), beneath: twin.pair.dirs[0].vfs() }
    }

    fn is_dir(&self, path: &Path) -> bool {
        path == self.twin.pair.dirs[0].path
    }

    fn name(&self, path: &Path) -> Option<Arc<str>> {
        path.parent().filter(|dir| self.is_dir(dir))?;
        Some(path.file_name()?.to_str()?.into())
    }

    /// Makes a change of names on each half. The files concerned are not checked meanwhile.
    fn rebind(
        &self,
        (from, to): (Arc<str>, Option<Arc<str>>),
        change: impl Fn(&Link) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<()> {
        let (twin, _turn) = (self.twin.clone(), self.twin.pair.take_turn());
        let nodes = [Some(&from), to.as_ref()].map(|name| twin.names.get(name?));
        let lost = nodes[usize::from(to.is_some())].as_ref().map(|node| node.number);
        nodes.iter().flatten().for_each(|node| node.set_moving(true));
        let (action, name) =
            (if to.is_some() { "rename a file" } else { "remove a file" }, from.clone());
        let changed = call(&self.twin.pair, Reach::Change, move |side, link| {
            twin.judge((side, link), (action, &name), change(link), |_| false)?;
            lost.inspect(|number| _ = link.ids.lock().remove(number));
            Ok(())
        });
        if changed.is_ok() {
            self.twin.names.rename(&from, to.as_deref());
        }
        nodes.iter().flatten().for_each(|node| node.set_moving(false));
        changed.map(drop)
    }

    fn identify_file(&self, name: Arc<str>, node: Arc<Node>) -> io::Result<Identity> {
        let (twin, own) = (self.twin.clone(), node.clone());
        let found = call(&self.twin.pair, Reach::Look, move |side, link| {
            let found = link.dir().vfs().identify(&link.dir().join(&name));
            let fate = match &found {
                Ok(file) if !twin.is_same_file(link, (&own, &name), file.id) => "replaced",
                Ok(file) if twin.is_resized(&own, file.size) => "resized",
                Err(error) if is_gone(error) => "moved or deleted",
                _ => return found.map(|file| (file, true)),
            };
            if own.is_at(&name) {
                twin.lose(
                    (side, link),
                    Error::taken("a file", fate).in_file(link.dir().join(&name)),
                );
            }
            found.map(|file| (file, fate != "replaced"))
        })?;
        let id = if found.iter().all(|&(_, is_same)| is_same) { node.number.into() } else { 0 };
        Ok(Twin::identity(id, &Vec::from_iter(found.into_iter().map(|(file, _)| file))))
    }
}

impl Vfs for Device {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        match self.name(path) {
            Some(name) => Ok(Box::new(MirroredFile::open(&self.twin, name, mode)?)),
            None => self.beneath.open(path, mode),
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        if !self.is_dir(dir) {
            return self.beneath.list(dir);
        }
        let (twin, expected) = (self.twin.clone(), self.twin.names.all());
        let listings = call(&self.twin.pair, Reach::Look, move |side, link| {
            let listed = link.dir().vfs().list(&link.dir().path);
            let mut names =
                twin.judge((side, link), ("list a directory", ""), listed, |_| false)?;
            names.sort_unstable();
            let is_listed =
                |name: &str| names.binary_search_by(|it| (**it).cmp(name.as_ref())).is_ok();
            if let Some((name, _)) =
                expected.iter().find(|(name, node)| !is_listed(name) && node.is_at(name))
            {
                let error = Error::taken("a file", "moved or deleted");
                twin.lose((side, link), error.in_file(link.dir().join(name)));
            }
            Ok(names)
        })?;
        let mut names = listings.concat();
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.beneath.create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (Some(old), Some(new)) = (self.name(from), self.name(to)) else {
            return self.beneath.rename(from, to);
        };
        self.rebind((old.clone(), Some(new.clone())), move |link| {
            link.dir().vfs().rename(&link.dir().join(&old), &link.dir().join(&new))
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let Some(name) = self.name(path) else { return self.beneath.remove(path) };
        self.rebind((name.clone(), None), move |link| {
            match link.dir().vfs().remove(&link.dir().join(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                removed => removed,
            }
        })
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        if !self.is_dir(dir) {
            return self.beneath.sync_dir(dir);
        }
        let (twin, _turn) = (self.twin.clone(), self.twin.pair.take_turn());
        let sync = move |side, link: &Arc<Link>| {
            let synced = link.dir().vfs().sync_dir(&link.dir().path);
            twin.judge((side, link), ("sync a directory", ""), synced, |_| false)
        };
        call(&self.twin.pair, Reach::Change, sync).map(drop)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        match self.name(path) {
            _ if self.is_dir(path) => Ok(Box::new(Locks(self.twin.pair.clone()))),
            Some(name) if *name == *LOCK => Ok(Box::new(())),
            _ => self.beneath.lock(path),
        }
    }

    fn blocks(&self, path: &Path) -> io::Result<Blocks> {
        match self.is_dir(path) || self.name(path).is_some() {
            true => Ok(self.twin.blocks),
            false => self.beneath.blocks(path),
        }
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        self.beneath.absolute(path)
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Vfs>> {
        if self.is_dir(dir) { Ok(Box::new(self.clone())) } else { self.beneath.open_dir(dir) }
    }

    fn identify(&self, path: &Path) -> io::Result<Identity> {
        if self.is_dir(path) {
            return self.twin.check_places().map(|()| Identity::new(u128::MAX, 0));
        }
        let Some(name) = self.name(path) else { return self.beneath.identify(path) };
        if *name == *LOCK {
            return Ok(Identity::new(u128::MAX - 1, 0));
        }
        if let Some(node) = self.twin.names.get(&name) {
            return self.identify_file(name, node);
        }
        // Someone else's, such as a request, which may be left in either half.
        let found = call(&self.twin.pair, Reach::Look, move |_, link| {
            Ok(link.dir().vfs().identify(&link.dir().join(&name)))
        })?;
        found.into_iter().reduce(|first, second| first.or(second)).expect("a half is in service")
    }

    fn runtime(&self) -> Runtime {
        Runtime(self.twin.pair.scheduler.clone())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mirror").field(&self.twin.pair.dirs).finish()
    }
}
