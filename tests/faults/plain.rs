//! What the simulated disk cannot show alone: a file system that reserves no space, and which files
//! are open.

use std::io;
use std::sync::{Arc, Mutex};

use pagewal::sim::SimDisk;
use testkit::tap::{Call, Tap};

use crate::rig::*;
use crate::spec::control;
use crate::support::*;

/// Also gives what each file that is open only for reading holds a clone of.
fn plain_rig() -> (Rig, Arc<()>) {
    let rig = Rig::on(SimDisk::with_threads(0));
    let plain = Tap::new(|_, call| match call {
        Call::Allocate => Err(io::ErrorKind::Unsupported.into()),
        _ => Ok(()),
    });
    let (readers, plain) = (plain.readers(), plain.on(rig.disk.clone()));
    (rig.with(|options| options.vfs(plain)), readers)
}

#[test]
fn where_space_cannot_be_reserved_a_segment_is_filled_even_under_bulk_load() {
    let (rig, _) = plain_rig();
    let a = commit(&rig.open(), 3 * SEGMENT);
    assert_eq!(replayed(&rig.open()), [a]);
}

#[test]
fn closing_a_log_closes_the_files_of_a_reader_that_outlives_it() {
    let (rig, readers) = plain_rig();
    let wal = rig.open();
    let (a, before) = (commit(&wal, 100), Arc::strong_count(&readers));
    let mut reader = wal.replay().unwrap();
    assert_eq!((entries(&mut reader), Arc::strong_count(&readers)), (vec![a], before + 1));
    wal.close().unwrap();
    assert_eq!(Arc::strong_count(&readers), before);
}

#[test]
fn a_segment_that_is_released_while_a_reader_opens_it_is_not_kept_open() {
    let (rig, readers) = plain_rig();
    let wal = Arc::new(rig.open());
    let idle_reader = Mutex::new(wal.replay().unwrap());
    let end = [100, SEGMENT].map(|size| commit(&wal, size))[1].end;
    // With a segment to spare, the released file keeps its name and its header.
    eventually("the next segment is prepared", || rig.control(control::HIGHEST) > 2);
    let (mut reader, before) = (wal.replay().unwrap(), Arc::strong_count(&readers));
    let engine = wal.clone();
    rig.disk.on_call(move |call| {
        if is_read(call) && engine.first_lsn() < end {
            engine.checkpoint(end).unwrap();
            let is_trimmed = || idle_reader.lock().unwrap().next_record().is_err();
            eventually("the segment is released", is_trimmed);
        }
        None
    });
    assert_eq!(reader.next_record().unwrap().unwrap().end(), at(100));
    rig.heal();
    assert_eq!(Arc::strong_count(&readers), before);
}
