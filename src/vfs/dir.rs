//! A directory on some file system, with errors that name the operation and the path.

use std::any::Any;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Blocks, File, Identity, OpenMode, OsVfs, Vfs};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::runtime::{DiskCall, Scheduler, Watch};

pub(crate) const IN_USE: &str =
    "the directory is in use, in this process or another; close the log there first";

/// A directory and the file system that it is on.
///
/// Any path converts into one on the real file system, so only users of another [`Vfs`] name this
/// type.
#[derive(Clone, Debug)]
pub struct Dir {
    vfs: Arc<dyn Vfs>,
    pub(crate) path: PathBuf,
    /// The open directory, if it is held. Clones share the handle, so that one can close it for
    /// all.
    handle: Arc<Mutex<Option<Arc<dyn Vfs>>>>,
    /// Those of the files that are created in it.
    permissions: u32,
    /// That of the open log, if this is its directory.
    watch: Option<Arc<Watch>>,
}

impl<P: AsRef<Path>> From<P> for Dir {
    fn from(path: P) -> Dir {
        Dir::on(OsVfs, path)
    }
}

impl Dir {
    /// The directory `path` on `vfs`.
    pub fn on(vfs: impl Vfs, path: impl AsRef<Path>) -> Dir {
        Dir::new(Arc::new(vfs), path.as_ref())
    }

    pub(crate) fn new(vfs: Arc<dyn Vfs>, path: &Path) -> Dir {
        let permissions = OpenMode::CREATE.permissions;
        Dir { vfs, path: path.to_owned(), handle: Arc::default(), permissions, watch: None }
    }

    pub(crate) fn watched_by(self, watch: &Arc<Watch>) -> Dir {
        Dir { watch: Some(watch.clone()), ..self }
    }

    /// Makes a call that counts as a stall if it hangs.
    #[inline]
    pub(crate) fn watched<T>(&self, kind: DiskCall, call: impl FnOnce() -> T) -> T {
        match &self.watch {
            Some(watch) => watch.during(kind, call),
            None => call(),
        }
    }

    /// The same, with these permissions for the files that are created in it. Their owner can always
    /// write them, so that a copy of a read-only log can be opened.
    pub(crate) fn creating_with(self, permissions: Option<u32>) -> Dir {
        Dir { permissions: permissions.map_or(self.permissions, |bits| bits | 0o600), ..self }
    }

    pub(crate) fn creating_like(self, other: &Dir) -> Dir {
        Dir { permissions: other.permissions, ..self }
    }

    /// Those of the file `name`, if it has any.
    pub(crate) fn permissions_of(&self, name: &str) -> Option<u32> {
        self.identify(name)?.permissions
    }

    pub(crate) fn permit(&self, mode: OpenMode) -> OpenMode {
        if mode.create { OpenMode { permissions: self.permissions, ..mode } } else { mode }
    }

    /// Creates a missing file, if [`Vfs::lock`] would give it more permissions than it is to have.
    pub(crate) fn create_if_narrow(&self, name: &str) -> Result<()> {
        let is_narrow = OpenMode::CREATE.permissions & !self.permissions != 0;
        if is_narrow && self.identify(name).is_none() {
            self.open(name, OpenMode::CREATE)?;
        }
        Ok(())
    }

    /// What calls go through: the handle while there is one, and else the path.
    pub(crate) fn vfs(&self) -> Arc<dyn Vfs> {
        self.handle.lock().as_ref().unwrap_or(&self.vfs).clone()
    }

    /// Opens a handle to the directory, so that the result follows it if it is moved later. On a
    /// file system without handles, the result goes by path.
    pub(crate) fn held(&self) -> Result<Dir> {
        let handle = match self.vfs.open_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => None,
            handle => Some(handle.context("open a directory", &self.path)?.into()),
        };
        Ok(Dir { handle: Arc::new(Mutex::new(handle)), ..self.clone() })
    }

    pub(crate) fn is_held(&self) -> bool {
        self.handle.lock().is_some()
    }

    /// Closes the handle. Without `may_wait`, it stays open if its mutex is locked, as it may be
    /// for ever in a forked child.
    pub(crate) fn let_go(&self, may_wait: bool) {
        let handle = if may_wait { Some(self.handle.lock()) } else { self.handle.try_lock() };
        drop(handle.and_then(|mut handle| handle.take()));
    }

    /// Fails if the path no longer leads to the directory that is held.
    pub(crate) fn check_in_place(&self) -> Result<()> {
        let Some(held) = self.handle.lock().clone() else { return Ok(()) };
        self.watched(DiskCall::Look, || {
            let Ok(own) = held.identify(&self.path) else { return Ok(()) };
            check_same(own.id, self.vfs.identify(&self.path), "the directory", &self.path)
        })
    }

    /// Fails if `name` no longer leads to the file with this id.
    pub(crate) fn check_named(&self, id: u128, name: &str, what: &str) -> Result<()> {
        let path = self.join(name);
        check_same(id, self.watched(DiskCall::Look, || self.vfs().identify(&path)), what, &path)
    }

    /// The identity of the file `name`, or `None` if it cannot be looked up.
    pub(crate) fn identify(&self, name: &str) -> Option<Identity> {
        self.watched(DiskCall::Look, || self.vfs().identify(&self.join(name))).ok()
    }

    /// Whether there is a file `name`. If that cannot be looked up, there is none.
    pub(crate) fn holds(&self, name: &str) -> bool {
        match self.watched(DiskCall::Look, || self.vfs().identify(&self.join(name))) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                self.list().ok().flatten().into_iter().flatten().any(|it| it == name)
            }
            found => found.is_ok(),
        }
    }

    pub(crate) fn is_linked(&self, name: &str) -> bool {
        self.identify(name).is_some_and(|file| file.is_linked)
    }

    /// Whether what is written to `name` would reach another directory, or more readers than it may.
    pub(crate) fn is_unfit_for_reuse(&self, name: &str) -> bool {
        let is_wider = |bits| bits & 0o666 & !self.permissions != 0;
        self.identify(name)
            .is_some_and(|file| file.is_linked || file.permissions.is_some_and(is_wider))
    }

    /// The block sizes of the device that holds the file `name`.
    pub(crate) fn blocks(&self, name: &str) -> Result<Blocks> {
        let path = self.join(name);
        self.vfs().blocks(&path).context("find the block size", &path)
    }

    /// The same directory by an absolute path, which a change of working directory does not affect.
    pub(crate) fn anchored(mut self) -> Result<Dir> {
        if self.path.as_os_str().is_empty() {
            let message = "the path is empty; name a directory for the log";
            return Err(Error::new(ErrorKind::InvalidOptions, message));
        }
        self.path = self.vfs.absolute(&self.path).context("resolve a path", &self.path)?;
        Ok(self)
    }

    /// Another directory on the same file system, whose files get the same permissions.
    pub(crate) fn sibling(&self, path: &Path) -> Dir {
        Dir { permissions: self.permissions, ..Dir::new(self.vfs.clone(), path) }
    }

    /// A directory within this one, reached through its handle.
    pub(crate) fn child(&self, name: &str) -> Dir {
        Dir { path: self.join(name), ..self.clone() }
    }

    pub(crate) fn scheduler(&self) -> Arc<dyn Scheduler> {
        self.vfs.runtime().0
    }

    pub(crate) fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// `None` if the directory does not exist.
    pub(crate) fn list(&self) -> Result<Option<Vec<OsString>>> {
        match self.watched(DiskCall::Look, || self.vfs().list(&self.path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                let action = "keep a log in a file; pass the path of a directory";
                Err(Error::io(action, error).in_file(&self.path))
            }
            listing => listing.map(Some).context("list a directory", &self.path),
        }
    }

    /// Makes the directory exist, durably, along with any missing parents.
    pub(crate) fn create(&self) -> Result<()> {
        let parent = self.path.parent().map(|path| Dir { path: path.to_owned(), ..self.clone() });
        let Some(parent) = parent.filter(|parent| !parent.path.as_os_str().is_empty()) else {
            return Ok(());
        };
        let exists =
            !matches!(self.vfs().list(&self.path), Err(e) if e.kind() == io::ErrorKind::NotFound);
        if !exists {
            parent.create()?;
            match self.vfs().create_dir(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => made.context("create a directory", &self.path)?,
            }
        }
        // Sync the parent even if the directory existed: a process may have created it and been
        // killed before this sync. If the parent does not allow syncs at all, the log cannot have
        // created the directory, so that failure is ignored.
        use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        match self.vfs().sync_dir(&parent.path) {
            Err(e)
                if exists
                    && matches!(
                        e.kind(),
                        PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported
                    ) =>
            {
                Ok(())
            }
            synced => synced.context("sync a directory", &parent.path),
        }
    }

    pub(crate) fn open(&self, name: &str, mode: OpenMode) -> Result<Box<dyn File>> {
        let path = self.join(name);
        self.watched(DiskCall::Open, || self.vfs().open(&path, self.permit(mode)))
            .context("open a file", &path)
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> Result<()> {
        let from = self.join(from);
        self.watched(DiskCall::Rename, || self.vfs().rename(&from, &self.join(to)))
            .context("rename a file", &from)
    }

    /// Succeeds if the file is already gone.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        let path = self.join(name);
        match self.watched(DiskCall::Remove, || self.vfs().remove(&path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.context("remove a file", &path),
        }
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.watched(DiskCall::SyncDirectory, || self.vfs().sync_dir(&self.path))
            .context("sync a directory", &self.path)
    }

    /// Locks the file `name`, or with `None` the directory itself, which must be held.
    pub(crate) fn lock(&self, name: Option<&str>) -> Result<Box<dyn Any + Send + Sync>> {
        self.lock_or(name, IN_USE)
    }

    /// The same, with the message for a lock that is taken.
    pub(crate) fn lock_or(
        &self,
        name: Option<&str>,
        busy: &str,
    ) -> Result<Box<dyn Any + Send + Sync>> {
        let path = name.map_or(self.path.clone(), |name| self.join(name));
        match self.vfs().lock(&path) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(Error::new(ErrorKind::Locked, busy).in_file(&self.path))
            }
            lock => lock.context("take a lock", &path),
        }
    }
}

/// Fails if `found` shows that `path` is gone, or leads to a file other than `id`. Any other
/// failure of the lookup, such as a lack of permission, proves nothing and is ignored.
fn check_same(id: u128, found: io::Result<Identity>, what: &str, path: &Path) -> Result<()> {
    let fate = match found {
        Ok(found) if found.id != id => "replaced",
        Err(error) if is_gone(&error) => "moved or deleted",
        _ => return Ok(()),
    };
    Err(Error::taken(what, fate).in_file(path))
}

/// Whether a failed lookup shows that its path leads nowhere.
pub(crate) fn is_gone(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
    matches!(error.kind(), NotFound | NotADirectory | StaleNetworkFileHandle)
}
