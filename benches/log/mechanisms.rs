//! What gathering, direct I/O and plain ring-freeing writes are worth. Each is taken away by a file
//! system that undoes it, so the log needs no switch for the purpose.

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::path::Path;

use pagewal::sync::Method;
use pagewal::vfs::{Blocks, File, OpenMode, OsVfs, SyncKind, Vfs, WriteThrough};
use pagewal::{DirectIo, Options, Wal};

use crate::harness::{
    Contender, Outcome, TURN, Turn, contender, for_a_while, in_bulk, random_bytes, scratch,
};
use crate::{on_log, run};

const PAGE: usize = 8192;

pub fn all() {
    let record = random_bytes(2048);
    let commits = |wal: &Wal| for_a_while(50, TURN, || _ = wal.commit(&record).expect("commit"));
    for &method in Method::available() {
        run(&format!("gathering with {method}, 2 KiB commits from 50 threads"), |title| {
            let options = |direct_io| Options::new().sync_method(method).direct_io(direct_io);
            let variants = [
                ("page by page, buffered", options(DirectIo::Never).vfs(Undo::Gathering)),
                ("gathered, buffered", options(DirectIo::Never)),
                ("page by page, direct", options(DirectIo::Auto).vfs(Undo::Gathering)),
                ("gathered, direct", options(DirectIo::Auto)),
            ];
            compare(title, variants, &commits);
        });
    }
    run("sync methods, 2 KiB commits from 50 threads", |title| {
        let variants =
            Method::available().iter().map(|&method| (method, Options::new().sync_method(method)));
        compare(title, variants, &commits);
    });
    run("ring-freeing writes with open_datasync, 2 KiB appends through a 256 KiB ring", |title| {
        let options = Options::new().sync_method(Method::OpenDatasync).buffer_size(256 << 10);
        let variants = [
            ("every write synchronous", options.clone().vfs(Undo::PlainWrites)),
            ("only a flush's", options),
        ];
        compare(title, variants, &|wal| {
            in_bulk(
                1,
                TURN,
                || _ = wal.append(&record).expect("append"),
                || wal.flush_all().expect("flush"),
            )
        });
    });
}

fn compare(
    title: &str,
    variants: impl IntoIterator<Item = (impl ToString, Options)>,
    load: &dyn Fn(&Wal) -> Turn,
) {
    let dir = scratch();
    let contenders = variants.into_iter().map(|(name, options)| -> Contender<'_> {
        let wal = options.open(dir.path().join(name.to_string())).expect("open");
        contender(&name.to_string(), move || on_log(&wal, || load(&wal)))
    });
    Outcome::of(7, contenders.collect()).print(title, 0);
}

/// The real file system, less one mechanism of the log's write path.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Undo {
    Gathering,
    PlainWrites,
}

impl Vfs for Undo {
    fn open(&self, path: &Path, mut mode: OpenMode) -> io::Result<Box<dyn File>> {
        // Files that are being created are not on the write path.
        let is_write_path = mode.write && !mode.create && path.extension().is_some();
        match self {
            Undo::Gathering if is_write_path => {
                return Ok(Box::new(PageByPage(OsVfs.open(path, mode)?)));
            }
            Undo::PlainWrites if is_write_path => mode.write_through = Some(WriteThrough::Data),
            _ => {}
        }
        OsVfs.open(path, mode)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        OsVfs.list(dir)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        OsVfs.create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsVfs.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        OsVfs.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        OsVfs.sync_dir(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        OsVfs.lock(path)
    }

    fn blocks(&self, path: &Path) -> io::Result<Blocks> {
        OsVfs.blocks(path)
    }
}

/// Cuts every write short at the end of its first page, so the log goes on with the next.
struct PageByPage(Box<dyn File>);

impl File for PageByPage {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(buf, offset)
    }

    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let mut left = PAGE - offset as usize % PAGE;
        let cut = bufs.iter().map(|buf| {
            let len = buf.len().min(left);
            left -= len;
            IoSlice::new(&buf[..len])
        });
        self.0.write_at(&cut.filter(|buf| !buf.is_empty()).collect::<Vec<_>>(), offset)
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.0.allocate(size)
    }

    fn sync(&self, kind: SyncKind) -> io::Result<()> {
        self.0.sync(kind)
    }
}
