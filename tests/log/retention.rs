//! Notes, slots and limits: what a log keeps, and for whom.

use pagewal::{Checkpoint, ErrorKind, Lsn, Slot, Wal};

use crate::fixtures::*;
use crate::support::*;

fn slots(wal: &Wal) -> Vec<(String, Lsn)> {
    wal.slots().into_iter().map(|slot| (slot.name, slot.lsn)).collect()
}

#[test]
fn a_note_is_stored_with_its_checkpoint_until_the_next() {
    let (dir, wal) = new_log();
    let (a, note) = (wal.append(b"a").unwrap(), payload(0, Checkpoint::MAX_NOTE_BYTES));
    wal.checkpoint_with(a.end, &note).unwrap();
    wal.checkpoint_with(a.lsn, b"older, so ignored").unwrap();
    drop(wal);
    let wal = small().open(&dir).unwrap();
    assert_eq!((wal.last_checkpoint().lsn, wal.last_checkpoint().note), (a.end, note));
    wal.checkpoint(wal.append(b"b").unwrap().end).unwrap();
    assert_eq!(wal.last_checkpoint().note, b"");
}

#[test]
fn a_slot_keeps_records_through_checkpoints_and_a_reopen_until_it_lets_go() {
    let (dir, wal) = new_log();
    let first = wal.first_lsn();
    wal.create_slot("replica", first).unwrap();
    let records = fill(&wal, 0);
    wal.checkpoint(wal.end_lsn()).unwrap();
    let records = [records, fill(&wal, 1)].concat();
    drop(wal);

    let wal = small().open(&dir).unwrap();
    assert_eq!(entries(&mut wal.read_from(first).unwrap()), records);
    wal.advance_slot("replica", records[10].lsn).unwrap();
    wal.advance_slot("replica", first).unwrap();
    assert_eq!(slots(&wal), [("replica".to_owned(), records[10].lsn)]);
    assert_eq!(wal.first_lsn(), records[10].lsn);
    wal.remove_slot("replica").unwrap();
    drop(wal);
    assert_holds(&dir, &records[20..]);
}

#[test]
fn a_slot_flushes_up_to_its_position() {
    let (_dir, wal) = new_log();
    wal.create_slot("a", wal.append(b"a").unwrap().end).unwrap();
    assert_eq!(wal.durable_end(), wal.end_lsn());
    wal.advance_slot("a", wal.append(b"b").unwrap().end).unwrap();
    assert_eq!(wal.durable_end(), wal.end_lsn());
}

#[test]
fn a_full_log_names_the_forgotten_slot_and_goes_on_without_it() {
    let dir = temp_dir();
    let wal = small().max_size(4 * (SEGMENT + PAGE) as u64).open(&dir).unwrap();
    wal.create_slot("forgotten", wal.first_lsn()).unwrap();
    wal.create_slot("busy", wal.first_lsn()).unwrap();
    fill(&wal, 0);
    wal.checkpoint(wal.end_lsn()).unwrap();
    wal.advance_slot("busy", wal.end_lsn()).unwrap();
    let error = assert_fails(wal.commit(&[1; SEGMENT]), ErrorKind::Full, &["\"forgotten\""]);
    assert!(!error.to_string().contains("busy"), "{error}");
    assert_eq!(segment_count(&dir), 4);
    wal.remove_slot("forgotten").unwrap();
    wal.commit(&[2; SEGMENT]).unwrap();
    assert_replays(&wal, &[[2; SEGMENT]]);
}

#[test]
fn a_log_swapped_for_its_older_backup_falls_short_of_what_is_expected() {
    let ((_dir, wal), backup) = (new_log(), temp_dir());
    let old = wal.commit(b"old").unwrap();
    wal.backup(&backup).unwrap();
    let (new, before) = (wal.commit(b"new").unwrap(), Snapshot::of(&backup));
    assert_fails(small().expect_at_least(new.end).open(&backup), ErrorKind::Damaged, &["short"]);
    before.assert_unchanged(&backup);
    assert_replays(&small().expect_at_least(old.end).open(&backup).unwrap(), &[b"old"]);
}

#[test]
fn bad_names_notes_and_positions_are_refused_and_change_nothing() {
    use ErrorKind::*;
    let (dir, records) = filled_log();
    let wal = small().open(&dir).unwrap();
    let (first, end) = (records[2].lsn, wal.end_lsn());
    wal.checkpoint(first).unwrap();
    wal.create_slot("taken", first).unwrap();
    let before = Snapshot::of(&dir);

    assert_fails(wal.create_slot("", end), InvalidOptions, &["empty"]);
    assert_fails(wal.create_slot(&"é".repeat(33), end), TooLarge, &["66", "64"]);
    assert_fails(wal.create_slot("taken", end), AlreadyExists, &["taken"]);
    assert_fails(wal.create_slot("new", records[0].lsn), Trimmed, &[&first.to_string()]);
    assert_fails(wal.advance_slot("absent", end), NotFound, &["absent"]);
    assert_fails(wal.remove_slot("absent"), NotFound, &["absent"]);
    assert_fails(wal.checkpoint_with(end, &[0; 257]), TooLarge, &["257", "256"]);
    for lsn in [shifted(first, 1), records[3].lsn, shifted(end, 1), u64::MAX.into()] {
        let words = [&*lsn.to_string()];
        assert_fails(wal.create_slot("new", lsn), InvalidLsn, &words);
        assert_fails(wal.advance_slot("taken", lsn), InvalidLsn, &words);
        assert_fails(wal.checkpoint_with(lsn, b"note"), InvalidLsn, &words);
        assert_fails(wal.finished_segments(lsn), InvalidLsn, &words);
    }
    before.assert_unchanged(&dir);
}

#[test]
fn the_most_slots_with_the_longest_names_fit_and_one_more_is_refused() {
    let (dir, wal) = new_log();
    let name = |index| format!("{index:0width$}", width = Slot::MAX_NAME_BYTES);
    let all: Vec<_> = (0..Slot::MAX_COUNT).map(|index| (name(index), wal.end_lsn())).collect();
    all.iter().rev().for_each(|(name, lsn)| wal.create_slot(name, *lsn).unwrap());
    let before = Snapshot::of(&dir);
    assert_fails(wal.create_slot("more", wal.end_lsn()), ErrorKind::Full, &["32 slots"]);
    before.assert_unchanged(&dir);
    drop(wal);
    assert_eq!(slots(&small().open(&dir).unwrap()), all);
}
