//! A file system that shows each call to a hook, which may record, delay, change or refuse it, and
//! then passes the call on to another.

use std::any::Any;
use std::ffi::OsString;
use std::fmt;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pagewal::vfs::{Blocks, File, OpenMode, OsVfs, Runtime, SyncKind, Vfs};

/// A call that is about to be made. Those on a file come with the mode that it was opened in.
#[derive(Debug)]
pub enum Call<'a> {
    Open(&'a mut OpenMode),
    List,
    CreateDir,
    Rename,
    Remove,
    SyncDir,
    Lock,
    /// The exception: this has been made, and the hook may change the answer.
    Blocks(&'a mut Blocks),
    Read {
        mode: OpenMode,
        len: usize,
    },
    /// The write stops short after `most` bytes.
    Write {
        mode: OpenMode,
        offset: u64,
        bufs: &'a [IoSlice<'a>],
        most: &'a mut usize,
    },
    /// It cannot be refused.
    WillRead(u64),
    Size,
    Allocate,
    Sync(SyncKind),
    /// It cannot be refused.
    Close,
}

type Hook = dyn Fn(&Path, Call<'_>) -> io::Result<()> + Send + Sync;

/// It leaves out `open_dir` and `identify`, as a file system written for release 0.1.0 does.
#[derive(Clone)]
pub struct Tap {
    inner: Arc<dyn Vfs>,
    hook: Arc<Hook>,
    /// Each file that is open only for reading holds a clone.
    readers: Arc<()>,
}

impl Tap {
    /// One on the real file system.
    pub fn new(hook: impl Fn(&Path, Call<'_>) -> io::Result<()> + Send + Sync + 'static) -> Tap {
        Tap { inner: Arc::new(OsVfs), hook: Arc::new(hook), readers: Arc::default() }
    }

    pub fn on(self, inner: impl Vfs) -> Tap {
        Tap { inner: Arc::new(inner), ..self }
    }

    /// Something whose count of owners rises by one for each file that is open only for reading.
    pub fn readers(&self) -> Arc<()> {
        self.readers.clone()
    }
}

impl fmt::Debug for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tap").field(&self.inner).finish()
    }
}

impl Vfs for Tap {
    fn open(&self, path: &Path, mut mode: OpenMode) -> io::Result<Box<dyn File>> {
        (self.hook)(path, Call::Open(&mut mode))?;
        let (file, hook) = (self.inner.open(path, mode)?, self.hook.clone());
        let _reader = (!mode.write).then(|| self.readers());
        Ok(Box::new(TappedFile { file, hook, path: path.to_owned(), mode, _reader }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        (self.hook)(dir, Call::List)?;
        self.inner.list(dir)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        (self.hook)(dir, Call::CreateDir)?;
        self.inner.create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        (self.hook)(from, Call::Rename)?;
        self.inner.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        (self.hook)(path, Call::Remove)?;
        self.inner.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        (self.hook)(dir, Call::SyncDir)?;
        self.inner.sync_dir(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        (self.hook)(path, Call::Lock)?;
        self.inner.lock(path)
    }

    fn blocks(&self, path: &Path) -> io::Result<Blocks> {
        let mut blocks = self.inner.blocks(path)?;
        (self.hook)(path, Call::Blocks(&mut blocks)).map(|()| blocks)
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        self.inner.absolute(path)
    }

    fn runtime(&self) -> Runtime {
        self.inner.runtime()
    }
}

struct TappedFile {
    file: Box<dyn File>,
    hook: Arc<Hook>,
    path: PathBuf,
    mode: OpenMode,
    _reader: Option<Arc<()>>,
}

impl File for TappedFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        (self.hook)(&self.path, Call::Read { mode: self.mode, len: buf.len() })?;
        self.file.read_at(buf, offset)
    }

    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let mut most = usize::MAX;
        (self.hook)(&self.path, Call::Write { mode: self.mode, offset, bufs, most: &mut most })?;
        let cut = bufs.iter().map(|buf| {
            let len = buf.len().min(most);
            most -= len;
            IoSlice::new(&buf[..len])
        });
        self.file.write_at(&cut.filter(|buf| !buf.is_empty()).collect::<Vec<_>>(), offset)
    }

    fn will_read(&self, offset: u64, len: u64) {
        let _ = (self.hook)(&self.path, Call::WillRead(len));
        self.file.will_read(offset, len);
    }

    fn drop_cache(&self) {
        self.file.drop_cache();
    }

    fn size(&self) -> io::Result<u64> {
        (self.hook)(&self.path, Call::Size)?;
        self.file.size()
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        (self.hook)(&self.path, Call::Allocate)?;
        self.file.allocate(size)
    }

    fn sync(&self, kind: SyncKind) -> io::Result<()> {
        (self.hook)(&self.path, Call::Sync(kind))?;
        self.file.sync(kind)
    }
}

impl Drop for TappedFile {
    fn drop(&mut self) {
        let _ = (self.hook)(&self.path, Call::Close);
    }
}
