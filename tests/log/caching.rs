//! When a log that could write direct goes through the page cache, and when it goes back.

use std::sync::Arc;
use std::thread;

use pagewal::{DirectIo, Options, Wal};
use tempfile::TempDir;

use crate::gate::Gate;
use crate::spy::{Op, Spy};
use crate::support::*;

/// `None` where a segment cannot change its mode midway, or has only one.
fn direct_log(options: Options) -> Option<(TempDir, Spy, Wal)> {
    use pagewal::vfs::{OsVfs, Vfs};
    let (dir, spy) = (temp_dir(), Spy::default());
    let wal = options.vfs(spy.vfs()).open(&dir).ok()?;
    let fits = wal.io_mode().direct && OsVfs.blocks(dir.path()).unwrap().physical <= 4096;
    fits.then_some((dir, spy, wal))
}

/// Whether the write of `work` on this thread was direct.
fn is_direct<T>(spy: &Spy, work: impl FnOnce() -> T) -> bool {
    let writes = spy.ops_of(work).into_iter().filter_map(|op| match op {
        Op::Write(write) => Some(write.mode.direct),
        _ => None,
    });
    Vec::from_iter(writes).pop().expect("a write")
}

fn write_out(wal: &Wal) {
    wal.write_out(wal.append(b"record").unwrap().lsn).unwrap();
}

#[test]
fn frequent_write_outs_go_through_the_cache_until_a_segment_has_passed_without_them() {
    let Some((dir, spy, wal)) = direct_log(small()) else { return };
    let mode = wal.io_mode();
    let modes = [(); 6].map(|()| is_direct(&spy, || write_out(&wal)));
    assert_eq!(modes, [true, true, true, true, false, false]);
    for direct in [false, false, true] {
        assert_eq!(is_direct(&spy, || wal.commit(b"record").unwrap()), direct);
        assert_eq!(wal.io_mode(), mode);
        wal.switch_segment().unwrap();
    }
    drop(wal);
    assert_replays(&small().open(&dir).unwrap(), &["record"; 9]);
}

#[test]
fn required_direct_io_and_padded_flushes_never_use_the_cache() {
    for options in [small().direct_io(DirectIo::Always), small().pad_flushes(true)] {
        let Some((_dir, spy, wal)) = direct_log(options) else { continue };
        assert!((0..40).all(|_| is_direct(&spy, || write_out(&wal))));
    }
}

#[test]
fn a_write_out_through_the_cache_does_not_wait_for_a_sync() {
    let gate = Arc::<Gate>::default();
    let Some((_dir, _, wal)) = direct_log(small().sync_method(gate.clone())) else { return };
    (0..5).for_each(|_| write_out(&wal));
    let covered = wal.end_lsn();
    thread::scope(|scope| {
        let shut = gate.shut();
        let flush = scope.spawn(|| wal.flush_all());
        gate.await_arrival();
        let writer = scope.spawn(|| write_out(&wal));
        eventually("the write is done", || writer.is_finished());
        drop(shut);
        flush.join().unwrap().unwrap();
    });
    assert_eq!(wal.durable_end(), covered, "a sync covers only the writes before it");
}

#[test]
fn the_open_segment_is_read_through_the_cache_only_once_it_is_written_that_way() {
    let Some((_dir, spy, wal)) = direct_log(small().segment_size(1 << 20)) else { return };
    let old = wal.append(b"old").unwrap().lsn;
    wal.commit(&payload(0, 2 * RING)).unwrap();
    let mut data = Vec::new();
    let opens = [(); 10].map(|()| {
        let ops = spy.ops_of(|| wal.read_at(old, &mut data).unwrap());
        (ops.contains(&Op::Other("open")), is_direct(&spy, || wal.commit(b"new").unwrap()))
    });
    // The first read opens the file direct, the eighth does so for the writer, and the ninth buffered.
    assert_eq!(opens[1..7], [(false, true); 6]);
    assert_eq!(opens[7..], [(true, false), (true, false), (false, false)]);
    assert_eq!(data, b"old");
}
