//! A tiny bank that crash-tests itself on the simulated disk.
//!
//! `cargo run --example crash_test --features sim`

use pagewal::sim::{Fault, SimDisk};
use pagewal::{Batch, Options, Result, Wal};

const ACCOUNTS: u8 = 4;

/// The engine: balances in memory, and a log of every change to them.
struct Bank {
    wal: Wal,
    balances: Balances,
}

type Balances = [i64; ACCOUNTS as usize];

impl Bank {
    /// In production this is given `Options::new()`, and nothing else differs.
    fn open(options: &Options) -> Result<Bank> {
        let (wal, mut balances) = (options.open("bank")?, Balances::default());
        let mut reader = wal.replay()?;
        while let Some(record) = reader.next_record()? {
            let (account, change) = (record.data()[0], record.data()[1].cast_signed());
            balances[usize::from(account)] += i64::from(change);
        }
        Ok(Bank { wal, balances })
    }

    fn transfer(&mut self, from: u8, to: u8, amount: i8) -> Result<()> {
        let mut batch = Batch::new();
        batch.push(&[from, (-amount).cast_unsigned()]);
        batch.push(&[to, amount.cast_unsigned()]);
        let appended = self.wal.append_batch(&mut batch)?;
        // Leave this line out, and the test below fails.
        self.wal.flush(appended.lsn)?;
        self.balances = moved(self.balances, from, to, amount);
        Ok(())
    }
}

fn moved(mut balances: Balances, from: u8, to: u8, amount: i8) -> Balances {
    balances[usize::from(from)] -= i64::from(amount);
    balances[usize::from(to)] += i64::from(amount);
    balances
}

/// Crashes one bank ten times. The same seed gives the same run, call for call.
fn crash_test(seed: u64) -> Result<()> {
    let (disk, mut rng) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
    let options = Options::new().vfs(disk.clone()).segment_size(64 << 10).buffer_size(64 << 10);
    let mut bank = Bank::open(&options)?;
    for _ in 0..10 {
        disk.inject(rng.u64(..100), if rng.bool() { Fault::PowerCut } else { Fault::Kill });
        let (from, to, amount) = loop {
            let (from, to, amount) = (rng.u8(..ACCOUNTS), rng.u8(..ACCOUNTS), rng.i8(1..));
            if bank.transfer(from, to, amount).is_err() {
                break (from, to, amount);
            }
        };
        let confirmed = bank.balances;
        drop(bank);
        disk.restart();

        // Every confirmed transfer is there. The one that failed is there whole, or not at all.
        bank = Bank::open(&options)?;
        let allowed = [confirmed, moved(confirmed, from, to, amount)];
        assert!(allowed.contains(&bank.balances), "seed {seed}: {:?}", bank.balances);
    }
    Ok(())
}

fn main() -> Result<()> {
    (0..100).try_for_each(crash_test)?;
    println!("1000 crashes, and every confirmed transfer survived");
    Ok(())
}
