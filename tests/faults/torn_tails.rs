//! What a crash leaves past the last acknowledged record is dropped, reported, and gone for good.

use pagewal::sync::Method;
use pagewal::{DirectIo, ErrorKind, SyncMethod, Wal};

use crate::rig::*;
use crate::spec::record;
use crate::support::*;

fn written(wal: &Wal, count: usize, size: usize) -> Vec<Entry> {
    let entries = (0..count).map(|_| append(wal, size)).collect();
    wal.write_out(wal.end_lsn()).unwrap();
    entries
}

#[test]
fn a_record_torn_after_any_sector_is_whole_or_absent() {
    for (sectors, fill) in (1..=12).flat_map(|sectors| [(sectors, 0), (sectors, 0xa5)]) {
        let rig = Rig::new();
        let wal = rig.open();
        let mut expected = [vec![commit(&wal, 900)], written(&wal, 1, 5000)].concat();
        rig.kill(wal);
        let tear = (sectors * SECTOR).max(900);
        rig.put(at(tear), &vec![fill; 2 * BLOCK - tear]);

        let wal = rig.open();
        let found = match (sectors, fill) {
            (1, 0) => (at(900), 0, 0),
            (1, _) => (at(900), BLOCK - 900, 0),
            (12, 0) => (at(5900), 0, 0),
            (12, _) => (at(5900), 2 * BLOCK - 5900, 0),
            _ => (at(900), 5000, 1),
        };
        assert_eq!(verdict(&wal), found, "{sectors} sectors, then {fill:#x}");
        assert!(!wal.recovery().clean && !wal.recovery().created);
        expected.retain(|entry| entry.end <= found.0);
        expected.push(commit(&wal, 100));
        rig.cut(wal);
        assert_eq!(replayed(&rig.open()), expected);
    }
}

#[test]
fn every_subset_of_a_groups_blocks_opens_with_the_records_before_the_first_gap() {
    for subset in 0..16_usize {
        let rig = Rig::new();
        let wal = rig.open();
        let all = [vec![commit(&wal, BLOCK)], written(&wal, 4, BLOCK)].concat();
        rig.cut_keeping(wal, |offset| subset << 1 >> (offset / BLOCK) & 1 == 1);

        let wal = rig.open();
        let whole = subset.trailing_ones() as usize;
        let reach = (usize::BITS - subset.leading_zeros()) as usize;
        let dropped = ((reach - whole) * BLOCK, subset.count_ones() as usize - whole);
        assert_eq!(verdict(&wal), (all[whole].end, dropped.0, dropped.1), "{subset:04b}");
        assert_eq!(replayed(&wal), all[..=whole]);
    }
}

#[test]
fn a_dropped_record_does_not_return_when_the_gap_before_it_is_refilled() {
    let rig = Rig::new();
    let wal = rig.open();
    let mut expected = written(&wal, 4, BLOCK);
    rig.cut_keeping(wal, |offset| offset / BLOCK != 1);

    let wal = rig.open();
    assert_eq!(verdict(&wal), (at(BLOCK), 3 * BLOCK, 2));
    let old = expected.split_off(1);
    expected.push(commit(&wal, 2 * BLOCK));
    assert_eq!(wal.end_lsn(), old[2].lsn);
    rig.cut(wal);

    let wal = rig.open();
    assert_eq!((wal.recovery().end, wal.recovery().dropped_records), (old[2].lsn, 0));
    assert_eq!(replayed(&wal), expected);
}

#[test]
fn a_commit_after_a_torn_record_survives_the_next_cut() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = commit(&wal, 100);
    written(&wal, 1, 3 * BLOCK);
    rig.cut_keeping(wal, |offset| offset < 2 * BLOCK);
    let wal = rig.open();
    assert_eq!(verdict(&wal), (a.end, 3 * BLOCK, 1));
    let c = commit(&wal, 200);
    rig.cut(wal);
    assert_eq!(replayed(&rig.open()), [a, c]);
}

#[test]
fn an_unsynced_record_that_recovery_showed_survives_a_cut() {
    for direct_io in [DirectIo::Auto, DirectIo::Never] {
        for size in [100, SEGMENT + 100] {
            let rig = Rig::new().with(|options| options.direct_io(direct_io));
            let wal = rig.open();
            let expected = [vec![commit(&wal, 100)], written(&wal, 2, size)].concat();
            rig.kill(wal);
            let wal = rig.open();
            assert_eq!(replayed(&wal), expected);
            rig.cut(wal);
            assert_eq!(replayed(&rig.open()), expected);
        }
    }
}

#[test]
fn a_batch_that_lacks_its_last_record_is_dropped_whole() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = commit(&wal, BLOCK);
    wal.append_batch(&mut batch_of([[7; BLOCK - HEADER]; 3])).unwrap();
    wal.write_out(wal.end_lsn()).unwrap();
    rig.cut_keeping(wal, |offset| offset < 3 * BLOCK);
    let wal = rig.open();
    assert_eq!(verdict(&wal), (a.end, 2 * BLOCK, 2));
    assert_eq!(replayed(&wal), [a]);
}

#[test]
fn a_padded_log_is_cut_back_to_its_last_whole_flush() {
    let rig = Rig::new().with(|options| options.pad_flushes(true));
    let wal = rig.open();
    let a = commit(&wal, 100);
    written(&wal, 3, 2000);
    rig.cut_keeping(wal, |offset| offset < 2 * BLOCK);
    let wal = rig.open();
    assert_eq!(verdict(&wal), (at(BLOCK), 6000, 3));
    assert_eq!(replayed(&wal), [a]);
}

#[test]
fn only_a_durable_method_claims_that_earlier_records_were_durable() {
    for &method in Method::available() {
        let rig = Rig::new().with(|options| options.sync_method(method));
        let wal = rig.open();
        let all = commit_many(&wal, 3, 100);
        rig.kill(wal);
        rig.spoil(&all[1]);
        if method.guarantee().is_durable() {
            assert_at(rig.refusal(), ErrorKind::Damaged, all[1].lsn, "a record fails its checksum");
        } else {
            assert_eq!(verdict(&rig.open()), (at(100), 200, 2), "{method}");
        }
    }
}

/// A log that was killed after one commit of 100 bytes.
fn killed() -> Files {
    let rig = Rig::new();
    let wal = rig.open();
    commit(&wal, 100);
    rig.kill(wal);
    rig.files()
}

#[test]
fn a_witness_of_damage_is_found_wherever_it_lies() {
    let files = killed();
    let edges = [BLOCK, 4 * BLOCK, 5 * BLOCK, SEGMENT].into_iter();
    let places = edges.flat_map(|edge| edge - HEADER - 1..=edge + 1);
    for place in places.chain([101, 102, 2 * SEGMENT - HEADER - 1, 2 * SEGMENT - HEADER]) {
        let rig = Rig::holding(&files);
        rig.forge_record(at(place), b"", &[(record::LAG, place as u64 - 101)]);
        assert_at(rig.try_open(), ErrorKind::Damaged, at(100), "header fails its checksum");
    }
}

#[test]
fn a_record_that_claims_no_more_than_the_end_or_is_not_whole_is_no_witness() {
    let files = killed();
    for changes in [&[(record::LAG, 8900)][..], &[(record::LAG, 0), (record::PAYLOAD_CHECKSUM, 1)]]
    {
        let rig = Rig::holding(&files);
        rig.forge_record(at(9000), b"later", changes);
        assert_eq!(verdict(&rig.open()), (at(100), 8929, 1), "{changes:?}");
    }
}

#[test]
fn the_epochs_bytes_just_before_a_witness_do_not_hide_it() {
    let rig = Rig::holding(&killed());
    let epoch = rig.control(crate::spec::control::EPOCH) as u32;
    rig.put(at(9000 - 40), &epoch.to_le_bytes().repeat(10));
    rig.forge_record(at(9000), b"witness", &[(record::LAG, 0)]);
    assert_at(rig.refusal(), ErrorKind::Damaged, at(100), "header fails its checksum");
}

#[test]
fn a_header_torn_across_two_blocks_counts_as_dropped_bytes() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = commit(&wal, BLOCK - 4);
    rig.kill(wal);
    rig.put(a.end, &[0xa5; 100]);
    assert_eq!(verdict(&rig.open()), (a.end, HEADER, 0));
}

#[test]
fn a_log_that_fills_its_prepared_segments_is_recovered_to_the_last_byte() {
    for spare in [0, 1, HEADER - 1, HEADER] {
        let rig = Rig::new().with(|options| options.max_size(2 * FILE_SIZE as u64));
        let wal = rig.open();
        let all = [SEGMENT, SEGMENT - HEADER - spare, HEADER].map(|size| commit(&wal, size));
        rig.kill(wal);
        let wal = rig.open();
        assert_eq!(verdict(&wal), (at(2 * SEGMENT - spare), 0, 0));
        assert_eq!(replayed(&wal), all);
    }
}

#[test]
fn nothing_past_the_end_of_a_closed_log_is_read() {
    let rig = Rig::new();
    let a = commit(&rig.open(), 100);
    rig.forge_record(a.end, b"never appended", &[]);
    let wal = rig.open();
    assert!(wal.recovery().clean);
    assert_eq!(verdict(&wal), (a.end, 0, 0));
}
