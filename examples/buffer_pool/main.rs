//! Crashes a page store whose file is half up to date, and checks that replay makes it whole.
//!
//! The store is in `pool.rs`. This is the demonstration: `cargo run --release --example buffer_pool`.

mod pool;

use std::path::Path;
use std::process::{self, Command};
use std::{env, fs, io};

use pool::{PAGES, Pool};

const TRANSFERS: u64 = 300;
const CHECKPOINT_AT: u64 = 100;

/// Who pays whom how much in transfer `number`.
fn transfer(number: u64) -> (u8, u8, i8) {
    let mut rng = fastrand::Rng::with_seed(number);
    (rng.u8(..PAGES), rng.u8(..PAGES), rng.i8(1..))
}

fn child(dir: &Path) -> io::Result<()> {
    let mut pool = Pool::open(dir)?;
    for number in 0..TRANSFERS {
        if number == CHECKPOINT_AT {
            pool.checkpoint()?;
        }
        let (from, to, amount) = transfer(number);
        pool.transfer(from, to, amount)?;
    }
    // No destructor runs, so the cached pages and the unflushed records are lost.
    process::exit(0)
}

fn parent(dir: &Path) -> io::Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    assert!(Command::new(env::current_exe()?).arg("--child").status()?.success());

    let mut pool = Pool::open(dir)?;
    assert!(!pool.wal.recovery().clean);
    let (mut reader, mut recovered) = (pool.wal.replay()?, CHECKPOINT_AT);
    while let Some(record) = reader.next_record()? {
        recovered += u64::from(record.ends_batch());
    }
    println!("crashed after {TRANSFERS} transfers; the log recovered {recovered}");

    let mut expected = [0; PAGES as usize];
    for (from, to, amount) in (0..recovered).map(transfer) {
        expected[usize::from(from)] -= i64::from(amount);
        expected[usize::from(to)] += i64::from(amount);
    }
    let end = pool.wal.end_lsn();
    for (id, balance) in (0..PAGES).zip(expected) {
        let page = pool.page(id)?;
        assert!(page.lsn < end, "page {id} holds a change that the log lost");
        assert_eq!(page.balance, balance, "page {id}");
    }
    println!("the {PAGES} pages hold exactly those");
    Ok(())
}

fn main() -> io::Result<()> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("target").join("buffer_pool-example");
    match env::args().nth(1).as_deref() {
        None => parent(&dir),
        Some("--child") => child(&dir),
        Some(_) => Err(io::Error::other("this example takes no arguments")),
    }
}
