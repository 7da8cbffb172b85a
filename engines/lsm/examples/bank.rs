//! A child process moves money between accounts from eight threads, and is killed. The total stays.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};

use pagewal_lsm::{Batch, Durability, Options, Store};

const PAIRS: u8 = 8;

fn balance(store: &Store, account: [u8; 2]) -> io::Result<i64> {
    let bytes = store.get(account)?.map_or(Ok([0; 8]), |bytes| bytes[..].try_into());
    bytes.map(i64::from_le_bytes).map_err(io::Error::other)
}

/// Prints a line for each transfer that is durable. That fails once the parent is gone.
fn transfer(store: &Store, pair: u8) -> io::Result<()> {
    let (from, to) = ([pair, 0], [pair, 1]);
    loop {
        let mut batch = Batch::new();
        batch.insert(from, (balance(store, from)? - 1).to_le_bytes());
        batch.insert(to, (balance(store, to)? + 1).to_le_bytes());
        store.write(&batch, Durability::Disk)?;
        io::Write::write_all(&mut io::stdout(), b"\n")?;
    }
}

fn main() -> io::Result<()> {
    let options = Options::new().memtable_size(64 << 10);
    if let Some(dir) = std::env::var_os("BANK_DIR") {
        let store = &options.open(dir)?;
        return std::thread::scope(|scope| {
            (1..PAIRS).for_each(|pair| _ = scope.spawn(move || transfer(store, pair)));
            transfer(store, 0)
        });
    }
    let (dir, mut acknowledged) = (tempfile::tempdir()?, 0);
    for _ in 0..5 {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command.env("BANK_DIR", dir.path()).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        acknowledged += lines.by_ref().take(2000).count() as i64;
        child.kill()?;
        child.wait()?;
        acknowledged += lines.count() as i64;

        let store = options.open(dir.path())?;
        let sum =
            |side| (0..PAIRS).map(|pair| balance(&store, [pair, side])).sum::<io::Result<i64>>();
        let (paid, received) = (-sum(0)?, sum(1)?);
        println!("killed after {acknowledged} transfers: {paid} were paid and {received} received");
        assert!(paid == received && paid >= acknowledged);
    }
    Ok(())
}
