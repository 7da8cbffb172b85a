//! A sync method of one's own: it makes the strongest call, counts, and can be told to fail.
//!
//! `cargo run --release --example custom_sync`.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{fs, io};

use pagewal::sync::{Guarantee, SyncMethod};
use pagewal::vfs::{File, SyncKind};
use pagewal::{ErrorKind, Options, Wal};

const COMMITS: u64 = 20;

#[derive(Debug, Default)]
struct Metered {
    syncs: AtomicU64,
    fail_next: AtomicBool,
}

impl SyncMethod for Metered {
    fn name(&self) -> &str {
        "metered"
    }

    // Recovery relies on this claim, so it must be no stronger than `sync_all` makes it.
    fn guarantee(&self) -> Guarantee {
        Guarantee::PowerLoss
    }

    fn sync_all(&self, file: &dyn File) -> io::Result<()> {
        if self.fail_next.swap(false, Relaxed) {
            return Err(io::Error::other("failing on request"));
        }
        self.syncs.fetch_add(1, Relaxed);
        file.sync(SyncKind::Full)
    }
}

fn main() -> io::Result<()> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("target").join("custom_sync-example");
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    let method = Arc::new(Metered::default());
    let wal = Options::new().sync_method(method.clone()).open(&dir)?;
    println!("I/O mode: {}", wal.io_mode());
    for number in 0..COMMITS {
        wal.commit(&number.to_le_bytes())?;
    }
    let syncs = method.syncs.load(Relaxed);
    println!("{COMMITS} commits from one thread took {syncs} syncs");
    assert_eq!(syncs, COMMITS);

    // The next sync would succeed, but that would say nothing of what this one lost.
    method.fail_next.store(true, Relaxed);
    let error = wal.commit(b"in doubt").expect_err("its sync failed");
    println!("after a failed sync: {error}");
    assert_eq!(error.kind(), ErrorKind::Poisoned);
    assert_eq!(wal.commit(b"refused").expect_err("poisoned").kind(), ErrorKind::Poisoned);
    drop(wal);

    // The method is not stored in the log, so any other can reopen it.
    let wal = Wal::open(&dir)?;
    let mut reader = wal.replay()?;
    for number in 0..COMMITS {
        assert_eq!(reader.next_record()?.expect("acknowledged").data(), number.to_le_bytes());
    }
    while let Some(record) = reader.next_record()? {
        assert_eq!(record.data(), b"in doubt");
    }
    println!("reopening recovered all {COMMITS} acknowledged commits");
    Ok(wal.close()?)
}
