//! Replicates a log to a second process over loopback, kills that, and lets it resume. Then rolls
//! the leader's log back, and checks that the follower is refused.
//!
//! The two sides are `leader.rs` and `follower.rs`. `cargo run --release --example replica`.

mod follower;
mod leader;
mod link;

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use leader::Shipper;
use link::{Link, TIMEOUT};
use pagewal::{Batch, Lsn, Options, Wal, inspect};

const SLOT: &str = "follower";
const BATCHES: usize = 100;
const KILL_AFTER: usize = 30;

fn records(number: usize) -> [Vec<u8>; 2] {
    ["debit", "credit"].map(|side| format!("{number:4}: {side:1000}").into_bytes())
}

/// Commits the batches from the number `first` on, and gives the end of each.
fn write(wal: &Wal, first: usize) -> pagewal::Result<Vec<Lsn>> {
    let commit = |number| {
        let mut batch = Batch::new();
        records(number).iter().for_each(|record| batch.push(record));
        let at = wal.append_batch(&mut batch)?;
        wal.flush(at.lsn).map(|()| at.end)
    };
    (first..first + BATCHES).map(commit).collect()
}

fn start_follower(wal: &Wal) -> io::Result<(Child, Option<Shipper>)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port().to_string();
    let child = Command::new(env::current_exe()?).args(["--follow", &port]).spawn()?;
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        match listener.accept() {
            Ok((stream, _)) => return Ok((child, Shipper::greet(wal, Link::new(stream)?)?)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(5));
            }
            Err(error) => return Err(error),
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// Ships the live tail, and kills the follower with a batch in flight. Gives what it acknowledged.
fn ship_and_kill(wal: &Wal) -> io::Result<Lsn> {
    let (mut child, shipper) = start_follower(wal)?;
    let mut shipper = shipper.expect("it is new");
    shipper.ship()?;
    for _ in 1..KILL_AFTER {
        shipper.acknowledgement()?;
        shipper.ship()?;
    }
    let acknowledged = shipper.acknowledgement()?;
    shipper.ship()?;
    child.kill()?;
    child.wait()?;
    wal.advance_slot(SLOT, acknowledged.slot_lsn())?;
    Ok(acknowledged.end())
}

/// Restarts the follower and brings it up to `end`. Gives where it resumed.
fn catch_up(wal: &Wal, end: Lsn) -> io::Result<Lsn> {
    let (mut child, shipper) = start_follower(wal)?;
    let mut shipper = shipper.expect("the log has not diverged");
    let resumed = shipper.position();
    while shipper.position() < end {
        shipper.ship()?;
        assert_eq!(shipper.acknowledgement()?.end(), shipper.position());
    }
    drop(shipper);
    assert!(child.wait()?.success());
    Ok(resumed)
}

fn check_copy(dir: &Path) -> io::Result<()> {
    let (mut reader, mut copied) = (inspect::open(dir)?.replay()?, Vec::new());
    while let Some(record) = reader.next_record()? {
        if !record.ends_batch() {
            copied.push(record.data().to_vec());
        }
    }
    assert!(copied.into_iter().eq((0..BATCHES).flat_map(records)), "the follower's log differs");
    Ok(())
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        fs::copy(from.join(&name), to.join(&name))?;
    }
    Ok(())
}

fn lead(dir: &Path) -> io::Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    let [log, copy, snapshot] = ["leader", "follower", "snapshot"].map(|name| dir.join(name));
    let wal = Options::new().segment_size(64 << 10).open(&log)?;
    wal.create_slot(SLOT, wal.first_lsn())?;
    // A follower that never comes back must not fill the disk.
    wal.limit_slot(SLOT, Some(1 << 30))?;
    wal.close()?;
    copy_files(&log, &snapshot)?;

    let wal = Wal::open(&log)?;
    let (ends, acknowledged) = thread::scope(|scope| {
        let writer = scope.spawn(|| write(&wal, 0));
        let acknowledged = ship_and_kill(&wal)?;
        io::Result::Ok((writer.join().expect("the writer panicked")?, acknowledged))
    })?;
    println!("killed the follower after it acknowledged {acknowledged}");

    // From here on only the slot keeps what the follower lacks. A restart keeps the slot.
    let end = ends[BATCHES - 1];
    wal.checkpoint(end)?;
    wal.close()?;
    let wal = Wal::open(&log)?;
    let resumed = catch_up(&wal, end)?;
    assert!(resumed >= acknowledged, "the follower lost what it acknowledged");
    check_copy(&copy)?;
    println!("it resumed at {resumed}, and has every batch once");

    // The history stays, and the follower's LSN becomes a valid position again, after other records.
    wal.close()?;
    fs::remove_dir_all(&log)?;
    fs::rename(&snapshot, &log)?;
    let wal = Wal::open(&log)?;
    assert!(write(&wal, BATCHES)?.contains(&end));
    let (mut child, shipper) = start_follower(&wal)?;
    assert!(shipper.is_none(), "a follower with other records was accepted");
    child.wait()?;
    check_copy(&copy)?;
    println!("after the leader was rolled back, the follower is refused");
    Ok(wal.close()?)
}

fn main() -> io::Result<()> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("target").join("replica-example");
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => lead(&dir),
        [flag, port] if flag == "--follow" => {
            follower::run(&dir.join("follower"), port.parse().map_err(io::Error::other)?)
        }
        _ => Err(io::Error::other("this example takes no arguments")),
    }
}
