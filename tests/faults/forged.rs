//! Bytes that pass their checksum and are still wrong: from a later format, or impossible.

use pagewal::ErrorKind::{Damaged, Unsupported};

use crate::rig::*;
use crate::spec::{COPIES, Changes, control, header, record, sealed};
use crate::support::*;

const START: u64 = SEGMENT as u64;
const END: u64 = START + 300;
const LATER_FORMAT: &str = "a kind or flag of a later format";

/// Three records of 100 bytes.
fn sample(close: bool) -> (Files, Vec<Entry>) {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 3, 100);
    if close {
        wal.close().unwrap();
    }
    rig.kill(wal);
    (rig.files(), all)
}

#[test]
fn an_unknown_version_or_state_in_either_control_copy_is_unsupported() {
    let (files, _) = sample(true);
    for (change, words) in [
        ((sealed::VERSION, 0), "uses format version 0"),
        ((sealed::VERSION, 2), "uses format version 2"),
        ((control::STATE, 0), LATER_FORMAT),
        ((control::STATE, 4), LATER_FORMAT),
        ((control::STATE, 0x102), LATER_FORMAT),
    ] {
        for copy in COPIES {
            let rig = Rig::holding(&files);
            rig.forge_copy(copy, &[change]);
            let error = assert_fails(rig.refusal(), Unsupported, &[words]);
            assert_names(&error, CONTROL, Some(copy), None);
        }
    }
}

#[test]
fn repair_refuses_a_segment_of_another_format_that_damage_hides() {
    let (files, _) = sample(false);
    let highest = Rig::holding(&files).control(control::HIGHEST) as usize;
    for number in 2..=highest + 1 {
        let rig = Rig::holding(&files);
        rig.write(&segment(number), &rig.read(&segment(highest)));
        rig.forge_segment(number, &[(sealed::VERSION, 2)]);
        rig.remove(&segment(1));
        assert_in(rig.refusal(), Damaged, 1, "missing");
        let planned = pagewal::offline::repair(rig.dir(DIR));
        assert_in(planned, Unsupported, number, "uses format version 2");
    }
}

const IMPOSSIBLE_SIZES: [Changes<'_>; 7] = [
    &[(sealed::PAGE_SIZE, 0)],
    &[(sealed::PAGE_SIZE, 2 << 10)],
    &[(sealed::PAGE_SIZE, 12 << 10)],
    &[(sealed::PAGE_SIZE, 128 << 10)],
    &[(sealed::SEGMENT_SIZE, 32 << 10)],
    &[(sealed::SEGMENT_SIZE, 96 << 10)],
    &[(sealed::SEGMENT_SIZE, 2 << 30)],
];

#[test]
fn a_control_copy_with_an_impossible_field_is_invalid() {
    use control::*;
    let values: &[Changes<'_>] = &[
        &[(SEQUENCE, 1 << 63)],
        &[(EPOCH, 0)],
        &[(EPOCH_START, END + 1)],
        &[(PAD_UNIT, 0)],
        &[(PAD_UNIT, 3)],
        &[(PAD_UNIT, 2 * PAGE as u64)],
        &[(MARK, 3 * START + 1)],
        &[(MARK, u64::MAX)],
        &[(OLDEST, 0)],
        &[(OLDEST, 2)],
        &[(OLDEST, 0), (CHECKPOINT, START - 1)],
        &[(HIGHEST, 0)],
        &[(HIGHEST, (1 << 60) / START)],
        &[(HIGHEST, u64::MAX)],
        &[(CHECKPOINT, END + 1)],
        &[(NOTE_LENGTH, 257)],
        &[(SLOT_COUNT, 33)],
        &[(SLOT_COUNT, 1), (SLOT_NAME_LENGTH, 1), (SLOT_LSN, END + 1)],
        &[(SLOT_COUNT, 1), (SLOT_NAME_LENGTH, 1), (SLOT_LSN, START - 1)],
        &[(SLOT_COUNT, 1), (SLOT_NAME_LENGTH, 65), (SLOT_LSN, START)],
        &[(SLOT_COUNT, 1), (SLOT_NAME_LENGTH, 1), (SLOT_LSN, START), (SLOT_NAME, 0xff)],
    ];
    let (files, all) = sample(true);
    for changes in values.iter().chain(&IMPOSSIBLE_SIZES) {
        println!("{changes:?}");
        let rig = Rig::holding(&files);
        rig.forge_control(changes);
        let error = assert_fails(rig.refusal(), Damaged, &["impossible"]);
        assert_names(&error, CONTROL, Some(0), None);
        for copy in COPIES {
            let rig = Rig::holding(&files);
            rig.forge_copy(copy, changes);
            assert_eq!(replayed(&rig.open()), all);
        }
    }
}

#[test]
fn a_control_field_at_its_limit_is_valid() {
    use control::*;
    let (files, all) = sample(true);
    let values: [Changes<'_>; 5] = [
        &[(EPOCH_START, END)],
        &[(PAD_UNIT, PAGE as u64)],
        &[(NOTE_LENGTH, 256)],
        &[(SLOT_COUNT, 1), (SLOT_NAME_LENGTH, 64), (SLOT_LSN, END)],
        &[(STATE, 3)],
    ];
    for changes in values {
        let rig = Rig::holding(&files);
        rig.forge_control(changes);
        assert_eq!(replayed(&rig.open()), all, "{changes:?}");
    }
    let rig = Rig::holding(&files);
    rig.forge_control(&[(HIGHEST, (1 << 60) / START - 1)]);
    assert_in(rig.refusal(), Damaged, 3, "a segment is missing");
}

#[test]
fn a_log_whose_epochs_are_used_up_is_unsupported() {
    let rig = Rig::holding(&sample(true).0);
    rig.forge_control(&[(control::EPOCH, u32::MAX.into())]);
    assert_fails(rig.refusal(), Unsupported, &["used up its epochs"]);
}

#[test]
fn a_segment_header_of_a_later_format_is_unsupported() {
    let (files, _) = sample(true);
    for (change, words) in [
        ((sealed::VERSION, 2), "uses format version 2"),
        ((header::FLAGS, 2), LATER_FORMAT),
        ((header::FLAGS, 3), LATER_FORMAT),
    ] {
        let rig = Rig::holding(&files);
        rig.forge_segment(2, &[change]);
        assert_in(rig.refusal(), Unsupported, 2, words);
    }
}

#[test]
fn a_segment_header_with_an_impossible_or_foreign_field_is_damage() {
    use header::*;
    let positions: [Changes<'_>; 6] = [
        &[(NUMBER, 0)],
        &[(NUMBER, (1 << 60) / START)],
        &[(NUMBER, u64::MAX)],
        &[(FLAGS, 1), (STAMP_EPOCH, 0), (STAMP_FIRST, START)],
        &[(FLAGS, 1), (STAMP_EPOCH, 1), (STAMP_FIRST, START - 1)],
        &[(FLAGS, 1), (STAMP_EPOCH, 1), (STAMP_FIRST, 1 << 60)],
    ];
    let others: [(Changes<'_>, _); 8] = [
        (&[(NUMBER, u64::MAX), (FLAGS, 1), (STAMP_EPOCH, 1)], "impossible positions"),
        (&[(sealed::MAGIC, u64::from_le_bytes(*b"pagewalC"))], "fails its checksum"),
        (&[(NUMBER, (1 << 60) / START - 1)], "wrong name"),
        (&[(sealed::LOG_ID, 7)], "another log"),
        (&[(sealed::PAGE_SIZE, 4 << 10)], "another log"),
        (&[(sealed::PAGE_SIZE, 64 << 10)], "another log"),
        (&[(sealed::SEGMENT_SIZE, 128 << 10)], "another log"),
        (&[(sealed::SEGMENT_SIZE, 1 << 30)], "another log"),
    ];
    let positions = positions.map(|changes| (changes, "impossible positions"));
    let sizes = IMPOSSIBLE_SIZES.map(|changes| (changes, "size is impossible"));
    let (files, _) = sample(true);
    for (changes, words) in positions.into_iter().chain(sizes).chain(others) {
        println!("{changes:?}");
        let rig = Rig::holding(&files);
        rig.forge_segment(1, changes);
        assert_in(rig.refusal(), Damaged, 1, words);
    }
}

#[test]
fn a_record_of_an_unknown_kind_flag_or_length_is_unsupported_and_never_a_torn_tail() {
    let flags = (0..32).map(|bit| record::ALONE ^ 1 << bit).filter(|tag| tag & 0x300 == 0);
    let tags = flags.chain([0x102, 0x202, 0x300]).map(|tag| (record::TAG, tag));
    let ((closed, all), (killed, _)) = (sample(true), sample(false));
    for change in tags.chain([(record::LENGTH, (1 << 30) + 1), (record::LENGTH, 0xffff_ffff)]) {
        println!("{change:x?}");
        let rig = Rig::holding(&killed);
        rig.forge_record(all[2].end, b"new", &[change]);
        assert_at(rig.refusal(), Unsupported, all[2].end, LATER_FORMAT);

        let rig = Rig::holding(&closed);
        rig.forge_record(all[1].lsn, &all[1].data, &[change]);
        let (found, end) = rig.contents();
        assert_eq!(found, all[..1]);
        assert_at(end, Unsupported, all[1].lsn, LATER_FORMAT);
        assert_at(rig.open().read_from(all[1].lsn), Unsupported, all[1].lsn, LATER_FORMAT);
    }
}

#[test]
fn a_record_that_runs_past_the_end_is_damage_below_the_mark_and_torn_above() {
    let (files, all) = sample(true);
    for length in [77, 1 << 30] {
        let rig = Rig::holding(&files);
        rig.forge_record(all[2].lsn, &all[2].data, &[(record::LENGTH, length)]);
        assert_at(rig.contents().1, Damaged, all[2].lsn, "runs past the end");
    }
    let rig = Rig::holding(&files);
    rig.forge_control(&[(control::MARK, END + 23)]);
    assert_at(rig.contents().1, Damaged, all[2].end, "runs past the end");

    let rig = Rig::holding(&sample(false).0);
    rig.forge_record(all[2].end, b"!", &[(record::LENGTH, 1 << 30)]);
    assert_eq!(verdict(&rig.open()), (all[2].end, HEADER + 1, 0));
}

#[test]
fn batch_flags_that_do_not_fit_end_the_log_or_are_damage_if_a_later_record_vouches_for_them() {
    use record::*;
    let (files, all) = sample(false);
    for tags in
        [&[MIDDLE][..], &[LAST], &[FIRST, ALONE], &[FIRST, FIRST], &[FIRST, MIDDLE, PADDING]]
    {
        println!("{tags:x?}");
        let rig = Rig::holding(&files);
        for (index, &tag) in tags.iter().enumerate() {
            rig.forge_record(at(300 + 30 * index), &[0; 6], &[(TAG, tag)]);
        }
        let end = 300 + 30 * tags.len();
        rig.forge_record(at(end), b"later!", &[(TAG, LAST)]);
        let wal = Rig::holding(&rig.files()).open();
        assert_eq!(verdict(&wal), (at(300), 30 * tags.len() + 30, tags.len() + 1));
        assert_eq!(replayed(&wal), all);

        rig.forge_record(at(end), b"later!", &[(LAG, 0)]);
        assert_at(rig.refusal(), Damaged, at(end - 30), "does not fit its batch");
    }
}

#[test]
fn a_record_of_another_epoch_above_the_mark_is_not_recovered() {
    let (files, all) = sample(false);
    let epoch = Rig::holding(&files).control(control::EPOCH);
    for (other, end) in [(0, 200), (epoch - 1, 200), (epoch + 1, 200), (epoch, 300)] {
        let rig = Rig::holding(&files);
        rig.forge_record(all[2].lsn, &all[2].data, &[(record::EPOCH, other)]);
        assert_eq!(rig.open().recovery().end, at(end), "{other}");
    }
    let rig = Rig::holding(&files);
    rig.forge_record(all[0].lsn, &all[0].data, &[(record::EPOCH, epoch - 1)]);
    assert_at(rig.refusal(), Damaged, all[0].lsn, "left over from an earlier epoch");
}

#[test]
fn an_epoch_that_falls_or_exceeds_the_control_files_is_damage() {
    let (files, all) = sample(true);
    let epoch = Rig::holding(&files).control(control::EPOCH);
    for (other, words) in [(0, "header fails"), (epoch - 1, "earlier epoch"), (epoch + 2, "epoch")]
    {
        let rig = Rig::holding(&files);
        rig.forge_record(all[1].lsn, &all[1].data, &[(record::EPOCH, other)]);
        assert_at(rig.contents().1, Damaged, all[1].lsn, words);
    }
}

#[test]
fn padding_is_checked_like_any_record() {
    let rig = Rig::new().with(|options| options.pad_flushes(true));
    let all = commit_many(&rig.open(), 2, 100);
    rig.put(at(BLOCK - 1), &[1]);
    let (found, end) = rig.contents();
    assert_eq!(found, all[..1]);
    assert_at(end, Damaged, all[0].end, "a record fails its checksum");
}
