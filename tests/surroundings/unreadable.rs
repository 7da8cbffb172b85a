//! A block that fails every read until it is written again.

use pagewal::sim::{Fault, Op, SimDisk};
use pagewal::vfs::Dir;
use pagewal::{ErrorKind, Lsn, inspect, offline};

use crate::fixtures::*;
use crate::support::*;

const BLOCK: u64 = 4096;

struct Scene {
    disk: SimDisk,
    records: Vec<Entry>,
}

impl Scene {
    fn new(crashes: bool) -> Scene {
        let disk = SimDisk::new(0);
        let wal = small().vfs(disk.clone()).open("log").unwrap();
        let records = fill(&wal, 0);
        if crashes {
            disk.power_cut();
        }
        drop(wal);
        disk.restart();
        Scene { disk, records }
    }

    fn dir(&self) -> Dir {
        Dir::on(self.disk.clone(), "log")
    }

    /// Gives the file and the offset of the block.
    fn spoil(&self, lsn: Lsn) -> (String, u64) {
        let (lsn, segment) = (u64::from(lsn), SEGMENT as u64);
        let name = format!("{:016x}.wal", lsn / segment);
        let offset = (PAGE as u64 + lsn % segment) / BLOCK * BLOCK;
        self.disk.make_unreadable(format!("log/{name}"), offset).unwrap();
        (name, offset)
    }

    #[track_caller]
    fn assert_verify_names(&self, (name, offset): (String, u64)) {
        let error = assert_fails(inspect::verify(self.dir()), ErrorKind::Damaged, &[&name]);
        assert_eq!(error.offset(), Some(offset), "{error}");
    }

    #[track_caller]
    fn assert_repair_keeps(&self, count: usize) {
        let repair = offline::repair(self.dir()).unwrap();
        assert_eq!(repair.dropped().is_empty(), count == self.records.len(), "{repair:?}");
        repair.apply().unwrap().unwrap();
        assert_eq!(inspect::verify(self.dir()).unwrap().records, count as u64);
        let wal = small().vfs(self.disk.clone()).open("log").unwrap();
        assert_eq!(entries(&mut wal.replay().unwrap()), self.records[..count]);
        fill(&wal, 1);
    }
}

#[test]
fn in_a_record_it_is_named_and_a_repair_keeps_every_batch_before_it() {
    for index in [0, 7, 12, 19] {
        let scene = Scene::new(false);
        scene.assert_verify_names(scene.spoil(shifted(scene.records[index].lsn, 5000)));
        scene.assert_repair_keeps(index & !1);
    }
}

#[test]
fn in_unused_space_it_is_named_and_a_repair_loses_nothing() {
    for crashes in [false, true] {
        let scene = Scene::new(crashes);
        scene.assert_verify_names(scene.spoil(shifted(scene.records[19].end, 20_000)));
        scene.assert_repair_keeps(20);
    }
}

#[test]
fn in_a_header_or_one_control_copy_it_is_named_and_a_repair_loses_nothing() {
    for (name, offset) in [("0000000000000002.wal", 0), ("control", 0), ("control", 64 << 10)] {
        let scene = Scene::new(false);
        scene.disk.make_unreadable(format!("log/{name}"), offset).unwrap();
        scene.assert_verify_names((name.to_owned(), offset));
        scene.assert_repair_keeps(20);
    }
}

#[test]
fn an_open_mends_an_unreadable_control_copy() {
    let scene = Scene::new(false);
    scene.disk.make_unreadable("log/control", 0).unwrap();
    small().vfs(scene.disk.clone()).open("log").unwrap();
    assert_eq!(inspect::verify(scene.dir()).unwrap().records, 20);
}

#[test]
fn an_open_never_takes_it_for_the_end_of_the_log_and_a_repair_tells_what_it_may_cost() {
    let scene = Scene::new(true);
    scene.spoil(shifted(scene.records[19].lsn, 5000));
    assert_fails(small().vfs(scene.disk.clone()).open("log"), ErrorKind::Io, &[".wal"]);
    scene.assert_repair_keeps(18);
}

#[test]
fn a_backup_restores_up_to_it() {
    let scene = Scene::new(false);
    scene.spoil(shifted(scene.records[12].lsn, 5000));
    let to = Dir::on(scene.disk.clone(), "restored");
    offline::restore(scene.dir(), to.clone(), Some(scene.records[6].lsn)).unwrap();
    assert_eq!(inspect::verify(to).unwrap().records, 6);
}

#[test]
fn a_read_that_fails_only_for_a_while_costs_no_record() {
    // The block is back by the time that the plan is applied.
    let scene = Scene::new(false);
    let path = segment_path("log", 2);
    let bytes = scene.disk.read_file(&path).unwrap();
    scene.spoil(scene.records[8].lsn);
    let repair = offline::repair(scene.dir()).unwrap();
    scene.disk.write_file(&path, &bytes).unwrap();
    assert_fails(repair.apply(), ErrorKind::Io, &["only some of the time"]);

    // A whole file that does not read is a disk that is away.
    scene.disk.on_call(move |call| {
        (call.path == path && matches!(call.op, Op::Read { .. })).then_some(Fault::Io)
    });
    assert_fails(offline::repair(scene.dir()), ErrorKind::Io, &[]);
    scene.disk.on_call(|_| None);
    assert_eq!(inspect::verify(scene.dir()).unwrap().records, 20);
}
