//! Reading past damage.

use std::ops::Range;

use pagewal::inspect::{self, Salvage, Salvaged};
use pagewal::{ErrorKind, Lsn};
use testkit::keys::keys;
use testkit::support::*;

use crate::rig::*;

fn drain(mut salvage: Salvage) -> (Vec<Entry>, Vec<Range<Lsn>>) {
    let (mut records, mut gaps) = (Vec::new(), Vec::new());
    while let Some(item) = salvage.next_item().unwrap() {
        match item {
            Salvaged::Record(it) => {
                let (lsn, end, ends_batch) = (it.lsn(), it.end(), it.ends_batch());
                records.push(Entry { lsn, end, ends_batch, data: it.data().to_vec() });
            }
            Salvaged::Gap { range, damage, .. } => {
                assert!(damage.kind() == ErrorKind::Damaged && damage.path().is_some(), "{damage}");
                gaps.push(range);
            }
            other => panic!("{other:?}"),
        }
    }
    (records, gaps)
}

#[test]
fn every_whole_batch_is_given_and_every_other_lies_in_a_gap() {
    let seed = Seed::new();
    let mut rng = fastrand::Rng::with_seed(seed.0);
    for _ in 0..100 {
        let rig = Rig::new(rng.u64(..));
        let wal = rig.open(LOG);
        for _ in 0..30 {
            let records = (0..rng.usize(1..4)).map(|_| payload(rng.u64(..), rng.usize(..8000)));
            wal.flush(wal.append_batch(&mut batch_of(records)).unwrap().lsn).unwrap();
        }
        let records = entries(&mut wal.replay().unwrap());
        drop(wal);
        let batches = Vec::from_iter(records.split_inclusive(|record| record.ends_batch));
        let (mut whole, mut gaps) = (Vec::new(), Vec::<Range<Lsn>>::new());
        // Without a control file, nothing tells of damage in the first batch or the last.
        let is_bare = rng.bool();
        for (index, batch) in batches.iter().enumerate() {
            let range = batch[0].lsn..batch[batch.len() - 1].end;
            if rng.u8(..5) > 0 || is_bare && (index == 0 || index == 29) {
                whole.extend_from_slice(batch);
                continue;
            }
            rig.flip(LOG, rng.u64(u64::from(range.start)..range.end.into()).into());
            let start =
                gaps.pop_if(|last| last.end == range.start).map_or(range.start, |it| it.start);
            gaps.push(start..range.end);
        }
        if is_bare {
            rig.remove_control(LOG);
        }
        assert_eq!(drain(inspect::salvage(rig.dir(LOG)).unwrap()), (whole, gaps));
    }
}

#[test]
fn an_archive_with_a_gap_is_read_to_its_last_whole_batch() {
    let rig = Rig::new(1);
    let wal = rig.open(LOG);
    let records = commit(&wal, 0..45, 5000);
    rig.archive(&wal, ARCHIVE);
    rig.remove_segment(ARCHIVE, 2);
    let whole = [&records[..13], &records[27..39]].concat();
    let gap = records[13].lsn..records[27].lsn;
    assert_eq!(drain(inspect::salvage(rig.dir(ARCHIVE)).unwrap()), (whole, vec![gap]));

    let mut salvage = inspect::salvage(rig.dir(ARCHIVE)).unwrap();
    salvage.skip_to(shifted(records[30].lsn, 1)).unwrap();
    assert_eq!(drain(salvage), (records[31..39].to_vec(), vec![]));
    let mut salvage = inspect::salvage(rig.dir(ARCHIVE)).unwrap();
    salvage.skip_to(Lsn::from(u64::MAX)).unwrap();
    assert_eq!(drain(salvage), (vec![], vec![]));
}

#[test]
fn a_torn_tail_is_no_gap_and_sealed_records_take_their_key() {
    let rig = Rig::new(2);
    let wal = rig.options().encryption(keys(&[1])).open(LOG).unwrap();
    let records = commit(&wal, 0..5, 100);
    rig.crash(wal);
    [1, 4].into_iter().for_each(|index| rig.flip(LOG, shifted(records[index].lsn, 50)));
    let mut salvage = inspect::salvage(rig.dir(LOG)).unwrap();
    assert_fails(salvage.next_item(), ErrorKind::WrongKey, &[]);

    let mut salvage = inspect::salvage(rig.dir(LOG)).unwrap();
    salvage.inspection().unlock(keys(&[1])).unwrap();
    let (whole, gap) = ([&records[..1], &records[2..4]].concat(), records[1].lsn..records[1].end);
    assert_eq!(drain(salvage), (whole, vec![gap]));
}
