//! What gathering, direct I/O and plain ring-freeing writes are worth. Each is taken away by a file
//! system that undoes it, so the log needs no switch for the purpose.

use std::path::Path;

use pagewal::sync::Method;
use pagewal::vfs::{OpenMode, WriteThrough};
use pagewal::{DirectIo, Options, Wal};
use testkit::tap::{Call, Tap};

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
                ("page by page, buffered", options(DirectIo::Never).vfs(page_by_page())),
                ("gathered, buffered", options(DirectIo::Never)),
                ("page by page, direct", options(DirectIo::Auto).vfs(page_by_page())),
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
            ("every write synchronous", options.clone().vfs(always_synchronous())),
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

/// Files that are being created are not on the write path.
fn is_write_path(path: &Path, mode: OpenMode) -> bool {
    mode.write && !mode.create && path.extension().is_some()
}

/// Cuts every write short at the end of its first page, so the log goes on with the next.
fn page_by_page() -> Tap {
    Tap::new(|path, call| {
        if let Call::Write { mode, offset, most, .. } = call
            && is_write_path(path, mode)
        {
            *most = PAGE - offset as usize % PAGE;
        }
        Ok(())
    })
}

fn always_synchronous() -> Tap {
    Tap::new(|path, call| {
        if let Call::Open(mode) = call
            && is_write_path(path, *mode)
        {
            mode.write_through = Some(WriteThrough::Data);
        }
        Ok(())
    })
}
