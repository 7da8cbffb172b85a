//! Harm to durable data is an error that says where, and never a shorter log.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use pagewal::ErrorKind::Damaged;
use pagewal::sim::{Fault, Op};
use pagewal::vfs::Vfs;

use crate::rig::*;
use crate::spec::{control, record};
use crate::support::*;

const BAD_HEADER: &str = "a record header fails its checksum";
const BAD_PAYLOAD: &str = "a record fails its checksum";

#[test]
fn a_flipped_bit_among_later_commits_is_an_error_under_every_durable_method() {
    for method in durable_methods() {
        let rig = Rig::new().with(|options| options.sync_method(method));
        let wal = rig.open();
        let all = commit_many(&wal, 100, 100);
        rig.kill(wal);
        rig.spoil(&all[9]);
        assert_at(rig.refusal(), Damaged, all[9].lsn, BAD_PAYLOAD);
    }
}

#[test]
fn damage_to_the_last_record_is_an_error_after_a_close_or_an_idle_second() {
    for close in [true, false] {
        let rig = Rig::new();
        let wal = rig.open();
        let all = commit_many(&wal, 3, 100);
        if close {
            wal.close().unwrap();
        }
        rig.idle();
        rig.kill(wal);
        rig.spoil(&all[2]);
        let (found, end) = rig.contents();
        assert_eq!(found, all[..2]);
        assert_at(end, Damaged, all[2].lsn, BAD_PAYLOAD);
    }
}

#[test]
fn damage_to_the_last_record_after_a_kill_is_a_reported_drop() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 3, 100);
    rig.kill(wal);
    rig.spoil(&all[2]);
    let error = rig.with(|options| options.expect_at_least(all[2].end)).refusal();
    assert_eq!(assert_fails(error, Damaged, &["short of"]).lsn(), Some(all[2].end));
    assert_eq!(verdict(&rig.open()), (all[2].lsn, 100, 1));
}

#[test]
fn a_zeroed_page_in_a_middle_segment_stops_the_reader_for_good() {
    for (size, words) in [(1024, BAD_HEADER), (50_000, BAD_PAYLOAD)] {
        let rig = Rig::new();
        let all = commit_many(&rig.open(), 3 * SEGMENT / size, size);
        rig.put(at(SEGMENT + PAGE), &[0; PAGE]);
        let (wal, bad) = (rig.open(), (SEGMENT + PAGE) / size);
        let mut reader = wal.replay().unwrap();
        let (found, end) = drain(&mut reader);
        assert_eq!(found, all[..bad]);
        assert_at(end, Damaged, all[bad].lsn, words);
        assert_at(reader.next_record(), Damaged, all[bad].lsn, words);
        assert_eq!(reader.position(), all[bad].lsn);
    }
}

/// Three segments of four records each, closed or killed.
fn three_segments(seed: u64, close: bool) -> (Files, Vec<Entry>) {
    let rig = Rig::seeded(seed);
    let wal = rig.open();
    let all = commit_many(&wal, 11, SEGMENT / 4);
    if close {
        wal.close().unwrap();
    }
    rig.kill(wal);
    (rig.files(), all)
}

#[test]
fn a_missing_segment_is_an_error_at_open() {
    for close in [true, false] {
        let (files, _) = three_segments(0, close);
        for number in Rig::holding(&files).segments() {
            let rig = Rig::holding(&files);
            rig.remove(&segment(number));
            assert_in(rig.refusal(), Damaged, number, "a segment is missing");
        }
    }
}

#[test]
fn a_segment_of_the_wrong_size_is_an_error_and_hides_no_earlier_record() {
    for close in [true, false] {
        let (files, all) = three_segments(0, close);
        for number in Rig::holding(&files).segments() {
            for size in [0, PAGE, FILE_SIZE - 1, FILE_SIZE + 1] {
                let rig = Rig::holding(&files);
                rig.edit(&segment(number), |file| file.resize(size, 0));
                let is_read_at_open = number >= rig.control(control::MARK) as usize / SEGMENT;
                let (found, end) = rig.contents();
                assert_in(end, Damaged, number, &format!("{size} bytes, not {FILE_SIZE}"));
                assert_eq!(found, all[..if is_read_at_open { 0 } else { 4 * (number - 1) }]);
            }
        }
    }
}

#[test]
fn a_truncation_is_refused_if_the_next_open_would_meet_a_bad_segment() {
    for close in [true, false] {
        let (files, all) = three_segments(0, close);
        for number in Rig::holding(&files).segments() {
            let harms: [fn(&mut Vec<u8>); 2] = [|file| file[100] ^= 1, |file| file.truncate(PAGE)];
            for harm in harms {
                let rig = Rig::holding(&files);
                rig.edit(&segment(number), harm);
                let before = rig.files();
                let cut = pagewal::offline::truncate(rig.dir(DIR), all[1].lsn);
                assert_in(cut, Damaged, number, "a segment");
                assert!(before == rig.files(), "a refused truncation changed a file");
            }
        }
    }
}

#[test]
fn segments_without_a_control_file_are_an_error_and_no_place_for_a_new_log() {
    let rig = Rig::holding(&three_segments(0, true).0);
    rig.remove(CONTROL);
    assert_names(&assert_fails(rig.refusal(), Damaged, &["no control file"]), CONTROL, None, None);
}

#[test]
fn a_segment_of_another_log_or_another_number_is_refused() {
    let ((files, _), (foreign, _)) = (three_segments(0, true), three_segments(1, true));
    for number in 1..=3 {
        let rig = Rig::holding(&files);
        rig.write(&segment(number), &foreign[&segment(number)]);
        assert_in(rig.contents().1, Damaged, number, "belongs to another log");
        rig.write(&segment(number), &files[&segment(number % 3 + 1)]);
        assert_in(rig.contents().1, Damaged, number, "has the wrong name");
    }
}

#[test]
fn another_logs_records_under_the_right_header_and_epoch_are_refused() {
    let rig = Rig::new();
    let a = commit(&rig.open(), 100);
    let other = Rig::holding(&rig.files());
    other.forge_control(&[(crate::spec::sealed::LOG_ID, 7)]);
    other.forge_record(a.lsn, &a.data, &[]);
    rig.write(&segment(1), &other.read(&segment(1)));
    assert_at(rig.contents().1, Damaged, a.lsn, BAD_HEADER);
}

#[test]
fn the_old_records_of_a_reused_segment_are_never_accepted() {
    let rig = Rig::new().with(|options| options.max_size(2 * FILE_SIZE as u64));
    let wal = rig.open();
    commit_many(&wal, 32, BLOCK);
    let old = rig.read(&segment(1));
    wal.checkpoint(wal.end_lsn()).unwrap();
    let new = commit_many(&wal, 3, BLOCK);
    rig.kill(wal);
    assert!(rig.read(&segment(3))[PAGE + 3 * BLOCK..] == old[PAGE + 3 * BLOCK..]);
    let files = rig.files();

    let wal = rig.open();
    assert_eq!((wal.recovery().end, wal.recovery().dropped_records), (new[2].end, 0));
    assert!(wal.recovery().dropped_bytes <= HEADER as u64);
    assert_eq!(replayed(&wal), new);

    let rig = Rig::holding(&files);
    rig.put(new[1].lsn, &old[PAGE + BLOCK..][..BLOCK]);
    assert_at(rig.refusal(), Damaged, new[1].lsn, BAD_HEADER);
}

#[test]
fn a_failed_read_during_recovery_is_an_error_and_cuts_nothing() {
    let (files, all) = three_segments(0, false);
    for nth in 0.. {
        let rig = Rig::holding(&files);
        let trap = rig.fail_nth(nth, Fault::Io, is_read);
        let opened = rig.try_open();
        if !trap.has_struck() {
            assert!(opened.is_ok() && nth > 8, "only {nth} reads");
            break;
        }
        let error = assert_fails(opened, pagewal::ErrorKind::Io, &["cannot read", "simulated"]);
        assert!(rig.disk.read_file(error.path().unwrap()).is_ok(), "{error}");
        assert_eq!(replayed(&rig.open()), all, "read {nth}");
    }
}

#[test]
fn a_failed_read_never_turns_damage_into_a_torn_tail() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = [100, 100, 100_000].map(|size| commit(&wal, size));
    rig.kill(wal);
    rig.spoil(&all[1]);
    let files = rig.files();
    for nth in 0.. {
        let rig = Rig::holding(&files);
        let trap = rig.fail_nth(nth, Fault::Io, is_read);
        let opened = rig.refusal();
        if !trap.has_struck() {
            return assert_at(opened, Damaged, all[1].lsn, BAD_PAYLOAD);
        }
        assert_fails(opened, pagewal::ErrorKind::Io, &["cannot read"]);
    }
}

/// Opens a log whose `first` record reads wrong once.
fn open_with_one_bad_read(rig: &Rig, first: &Entry) -> pagewal::Wal {
    let (healer, whole, reads) = (rig.clone(), rig.read(&segment(1)), AtomicUsize::new(0));
    rig.spoil(first);
    rig.disk.on_call(move |call| {
        let is_first_block = matches!(call.op, Op::Read { offset, .. } if offset == PAGE as u64);
        if is_first_block && reads.fetch_add(1, SeqCst) == 1 {
            healer.write(&segment(1), &whole);
        }
        None
    });
    let wal = rig.open();
    rig.heal();
    wal
}

#[test]
fn a_record_that_reads_wrong_only_once_loses_nothing_after_it() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = commit_many(&wal, 4, 100);
    rig.kill(wal);
    let wal = open_with_one_bad_read(&rig, &all[0]);
    assert_eq!(verdict(&wal), (all[3].end, 0, 0));
    assert_eq!(replayed(&wal), all);
}

#[test]
fn a_record_that_reads_wrong_only_once_does_not_turn_a_torn_batch_after_it_into_damage() {
    let rig = Rig::new();
    let wal = rig.open();
    let a = commit(&wal, 100);
    rig.kill(wal);
    rig.forge_record(a.end, b"x", &[(record::TAG, record::FIRST), (record::LAG, 0)]);
    assert_eq!(verdict(&open_with_one_bad_read(&rig, &a)), (a.end, HEADER + 1, 1));
}

#[test]
fn a_directory_with_no_log_is_not_found_unless_one_may_be_created() {
    let rig = Rig::new();
    rig.disk.create_dir(DIR.as_ref()).unwrap();
    rig.write("notes.txt", b"not the log's");
    let refused = rig.with(|options| options.create(false)).refusal();
    let error = assert_fails(refused, pagewal::ErrorKind::NotFound, &["no log"]);
    assert_eq!(error.path(), Some(DIR.as_ref()));
    assert!(rig.open().recovery().created);
}
