//! Halves that were written once, and that every release must open.

use pagewal::ErrorKind;
use pagewal::sim::SimDisk;
use testkit::fixtures::{copy_golden, write_golden};

use super::*;

const RECORDS: [&str; 3] = ["on both", "on both too", "on one"];
/// The first went on alone, and the second was left behind.
const NAMES: [&str; 2] = ["v2-half-alone", "v2-half-behind"];

fn write_halves(disk: &SimDisk) {
    let wal = small().vfs(disk.clone()).page_size(4 * KIB).mirror("b").open("a").unwrap();
    RECORDS[..2].iter().for_each(|record| _ = wal.commit(record.as_bytes()).unwrap());
    disk.advance(Duration::from_secs(2));
    disk.stall("b", Duration::from_secs(3600));
    wal.commit(RECORDS[2].as_bytes()).unwrap();
    wal.close().unwrap();
    disk.power_cut();
    disk.restart();
}

#[test]
#[ignore = "writes into the source tree"]
fn absent_golden_logs_are_written() {
    for (name, dir) in NAMES.into_iter().zip(["a", "b"]) {
        write_golden(name, 1, |disk| {
            write_halves(disk);
            dir
        });
    }
}

#[test]
fn the_golden_half_that_went_on_alone_rules_from_either_side() {
    for side in 0..2 {
        let mut halves = Halves::new();
        halves.records = RECORDS.map(Vec::from).into();
        copy_dir(copy_golden(NAMES[0]).path(), &halves.dirs[side]);
        copy_dir(copy_golden(NAMES[1]).path(), &halves.dirs[1 - side]);
        assert_eq!(Wal::open(&halves.dirs[side]).unwrap_err().kind(), ErrorKind::InvalidOptions);
        let options = Options::new().mirror(&halves.dirs[1]).mirror_timeout(Duration::MAX);
        await_both(&options.open(&halves.dirs[0]).unwrap());
        halves.assert_each_is_whole();
    }
}
