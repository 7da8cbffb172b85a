//! No flipped bit gives a wrong record, a panic or a silent loss.

use std::ops::Range;

use pagewal::ErrorKind::Damaged;

use crate::rig::*;
use crate::spec::{COPIES, SEALED};
use crate::support::*;

/// No field of the sample's sealed blocks lies past this offset.
const FIELDS: usize = 112;

struct Sample {
    files: Files,
    records: Vec<Entry>,
}

impl Sample {
    fn closed() -> Sample {
        let rig = Rig::new();
        commit_many(&rig.open(), 2, 30);
        let wal = rig.open();
        wal.append_batch(&mut batch_of(["first", "", "last"])).unwrap();
        commit(&wal, 40);
        let records = replayed(&wal);
        assert_eq!(records.len(), 6);
        drop(wal);
        Sample { files: rig.files(), records }
    }

    fn killed() -> Sample {
        let rig = Rig::new();
        let wal = rig.open();
        let records = [30, 24, 50, 25, 40].map(|size| commit(&wal, size)).to_vec();
        rig.kill(wal);
        Sample { files: rig.files(), records }
    }

    fn flipped(&self, name: &str, bit: usize) -> Rig {
        let rig = Rig::holding(&self.files);
        rig.edit(name, |file| file[bit / 8] ^= 1 << (bit % 8));
        rig
    }

    fn flip_sealed_blocks(&self, bits: impl Iterator<Item = usize>) {
        for bit in bits {
            for copy in COPIES {
                let wal = self.flipped(CONTROL, 8 * copy + bit).open();
                assert_eq!(replayed(&wal), self.records, "bit {bit} of the copy at {copy}");
            }
            let opened = self.flipped(&segment(1), bit).try_open();
            assert_in(opened, Damaged, 1, "a segment header fails its checksum");
        }
    }
}

fn bits_of(entry: &Entry) -> Range<usize> {
    8 * place(entry.lsn).1..8 * place(entry.end).1
}

/// Every bit of every field, and a spread of the zeros behind them up to the very last.
fn field_bits() -> impl Iterator<Item = usize> {
    (0..8 * FIELDS).chain((8 * FIELDS..8 * SEALED).rev().step_by(251))
}

#[test]
fn a_flipped_bit_in_a_closed_logs_control_copy_is_harmless_and_in_a_segment_header_an_error() {
    Sample::closed().flip_sealed_blocks(field_bits());
}

#[test]
fn a_flipped_bit_in_a_killed_logs_control_copy_is_harmless_and_in_a_segment_header_an_error() {
    Sample::killed().flip_sealed_blocks(field_bits().step_by(7));
}

#[test]
#[ignore = "opens 200,000 logs"]
fn every_bit_of_a_control_copy_is_harmless_and_every_bit_of_a_segment_header_an_error() {
    Sample::closed().flip_sealed_blocks(0..8 * SEALED);
    Sample::killed().flip_sealed_blocks(0..8 * SEALED);
}

#[test]
fn a_flipped_bit_in_any_record_of_a_closed_log_is_an_error_at_that_record() {
    let sample = Sample::closed();
    for (index, entry) in sample.records.iter().enumerate() {
        for bit in bits_of(entry) {
            let (found, end) = sample.flipped(&segment(1), bit).contents();
            assert_eq!(found, sample.records[..index], "bit {bit}");
            assert_at(end, Damaged, entry.lsn, "fails its checksum");
        }
    }
}

#[test]
fn a_flipped_bit_after_a_kill_is_an_error_or_in_the_last_record_a_reported_drop() {
    let sample = Sample::killed();
    let (last, earlier) = sample.records.split_last().unwrap();
    for entry in earlier {
        for bit in bits_of(entry) {
            let opened = sample.flipped(&segment(1), bit).try_open();
            assert_at(opened, Damaged, entry.lsn, "fails its checksum");
        }
    }
    for (index, bit) in bits_of(last).enumerate() {
        let wal = sample.flipped(&segment(1), bit).open();
        assert_eq!(verdict(&wal), (last.lsn, 40, usize::from(index >= 8 * HEADER)), "bit {bit}");
        assert_eq!(replayed(&wal), earlier);
    }
}

#[test]
fn a_flipped_bit_where_nothing_is_stored_changes_no_record() {
    for sample in [Sample::closed(), Sample::killed()] {
        let end = bits_of(sample.records.last().unwrap()).end;
        let unused = (8 * SEALED..8 * PAGE).chain(end..8 * FILE_SIZE).step_by(8191);
        for bit in unused.chain(end..end + 8 * HEADER) {
            let wal = sample.flipped(&segment(1), bit).open();
            assert_eq!(replayed(&wal), sample.records, "bit {bit}");
        }
    }
}
