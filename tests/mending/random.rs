//! A log and its copies, all damaged at random. What is sound somewhere comes back, and nothing else does.
//!
//! `PAGEWAL_SEED` sets the first seed, and `PAGEWAL_CASES` how many follow.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use pagewal::{Compression, ErrorKind, Lsn, Options, inspect};
use testkit::fixtures::segment_path;
use testkit::keys::AllKeys;
use testkit::support::*;

use crate::rig::*;

const FILE: usize = PAGE + SEGMENT;

struct Case {
    rig: Rig,
    rng: Rng,
    options: Options,
    is_crashed: bool,
    /// Every record that was ever committed.
    records: Vec<Entry>,
    copies: Vec<Held>,
}

/// What one directory has.
#[derive(Debug)]
struct Held {
    dir: &'static str,
    range: Range<u64>,
    segments: Vec<u64>,
    harmed: Vec<Range<u64>>,
    /// Where it has no bytes at all.
    absent: Vec<Range<u64>>,
    bad_headers: Vec<u64>,
    has_control: bool,
}

impl Held {
    fn is_sound_at(&self, lsn: u64) -> bool {
        self.range.contains(&lsn) && !self.harmed.iter().any(|range| range.contains(&lsn))
    }

    fn has_header(&self) -> bool {
        self.segments.iter().any(|number| !self.bad_headers.contains(number))
    }

    fn knows_its_history(&self) -> bool {
        if self.dir == ARCHIVE { self.has_header() } else { self.has_control }
    }
}

fn some_record(rng: &mut Rng) -> Vec<u8> {
    let len = match rng.u8(..20) {
        0 => rng.usize(..150 * KIB),
        1..8 => rng.usize(..8 * KIB),
        _ => rng.usize(..200),
    };
    let mut record = [payload, wordy][rng.usize(..2)](rng.u64(..), len);
    if rng.u8(..4) == 0 {
        record.chunks_mut(rng.usize(1..300)).step_by(2).for_each(|zeros| zeros.fill(0));
    }
    record
}

impl Case {
    /// A log that has been opened several times and has reused segments, with a backup, an archive and a twin.
    fn new(seed: u64) -> Case {
        let (rig, mut rng) = (Rig::new(seed), Rng::with_seed(seed));
        let mut options = rig.options().pad_flushes(rng.u8(..5) == 0);
        if rng.u8(..3) == 0 {
            options = options.compression(Compression::Lz4).record_times(Duration::from_secs(1));
        }
        let (is_sealed, is_crashed, mut records) = (rng.u8(..3) == 0, rng.bool(), Vec::new());
        let opens = rng.u32(2..5);
        for open in 1..=opens {
            if is_sealed {
                options = options.encryption(AllKeys(open / 2));
            }
            let wal = options.clone().open(LOG).unwrap();
            let mut reader = wal.read_from(wal.end_lsn()).unwrap();
            let start = wal.end_lsn();
            while wal.bytes_between(start, wal.end_lsn()) < SEGMENT as u64 {
                let mut batch = batch_of((0..rng.usize(1..4)).map(|_| some_record(&mut rng)));
                wal.flush(wal.append_batch(&mut batch).unwrap().lsn).unwrap();
            }
            records.extend(entries(&mut reader));
            rig.archive(&wal, ARCHIVE);
            if open == 1 || open < opens && rng.bool() {
                let _ = rig.disk.delete_path(BACKUP);
                wal.backup(BACKUP).unwrap();
            }
            if open < opens && rng.bool() {
                wal.checkpoint(start).unwrap();
            }
            if open == opens && is_crashed || open < opens && rng.bool() {
                rig.crash((reader, wal));
            }
        }
        rig.copy(LOG, TWIN);
        let copies = [LOG, TWIN, BACKUP, ARCHIVE].map(|dir| {
            let log = inspect::open(rig.dir(dir)).unwrap();
            let names = rig.files(dir).into_keys();
            let numbers =
                names.filter_map(|it| u64::from_str_radix(it.strip_suffix(".wal")?, 16).ok());
            let segments = Vec::from_iter(numbers);
            let files_end = segment_start(segments.last().unwrap() + 1);
            let end = if dir == ARCHIVE { files_end } else { log.end_lsn() };
            let (harmed, absent, bad_headers) = Default::default();
            let range = log.first_lsn().into()..end.into();
            Held { dir, range, segments, harmed, absent, bad_headers, has_control: dir != ARCHIVE }
        });
        Case { rig, rng, options, is_crashed, records, copies: copies.into() }
    }

    /// Harms each copy up to three times, mostly near the same two places so that they meet in a record.
    fn harm(&mut self) {
        let hot = [0; 2].map(|_| self.rng.u64(self.copies[0].range.clone()));
        for copy in 0..self.copies.len() {
            for _ in 0..self.rng.usize(usize::from(copy == 0)..4) {
                let spread = [30, 3000][self.rng.usize(..2)];
                let near = hot[self.rng.usize(..2)] + self.rng.u64(..spread);
                let anywhere = self.rng.u64(self.copies[copy].range.clone());
                let lsn = if self.rng.u8(..4) == 0 { anywhere } else { near };
                self.harm_at(copy, lsn);
            }
        }
    }

    fn harm_at(&mut self, copy: usize, lsn: u64) {
        let (Case { rig, rng, copies, .. }, number) = (self, lsn / SEGMENT as u64);
        let longest = [40, 6000][rng.usize(..2)];
        let (kind, len) = (rng.u8(..12), rng.usize(1..longest));
        let (held, noise) = (&mut copies[copy], payload(rng.u64(..), len));
        let (path, offset) = place(held.dir, lsn.into());
        if rig.disk.read_file(&path).map_or(true, |bytes| bytes.len() < FILE) {
            return;
        }
        let span = offset..(offset + len).min(FILE);
        let (harmed, is_absent) = match kind {
            0..3 => {
                rig.edit(path, |it| it[offset] ^= 1 << (len % 8));
                (offset..offset + 1, false)
            }
            3..5 => {
                rig.edit(path, |it| it[span.clone()].fill(0));
                (span, false)
            }
            5..7 => {
                rig.edit(path, |bytes| bytes[span.clone()].copy_from_slice(&noise[..span.len()]));
                (span, false)
            }
            7 => {
                rig.disk.make_unreadable(path, offset as u64).unwrap();
                (offset / 4096 * 4096..offset / 4096 * 4096 + 4096, true)
            }
            8 => {
                rig.edit(path, |bytes| bytes[len % 4096] ^= 0xff);
                (0..1, false)
            }
            9 if len % 2 == 0 => {
                rig.edit(path, |it| it.extend(noise));
                (PAGE..PAGE, false)
            }
            9 => {
                rig.edit(path, |bytes| bytes.truncate(offset));
                (offset..FILE, true)
            }
            10 => {
                rig.disk.delete_path(path).unwrap();
                (0..FILE, true)
            }
            _ => {
                if held.dir != LOG && held.dir != BACKUP && std::mem::take(&mut held.has_control) {
                    rig.remove_control(held.dir);
                }
                return;
            }
        };
        held.bad_headers.extend((harmed.start == 0).then_some(number));
        let lsn_at = |offset: usize| number * SEGMENT as u64 + offset.saturating_sub(PAGE) as u64;
        let range = lsn_at(harmed.start)..lsn_at(harmed.end);
        held.absent.extend(is_absent.then_some(range.clone()));
        held.harmed.push(range);
    }

    /// The first byte from `from` on that is sound in none of the copies that count, or the first record that
    /// takes over four pieces. Finding so many among several copies can take more tries than a checksum bears.
    fn sound_until(&self, from: u64, counts: impl Fn(&Held) -> bool) -> Lsn {
        let copies = Vec::from_iter(self.copies.iter().filter(|held| counts(held)));
        let edges =
            copies.iter().flat_map(|it| it.harmed.iter().map(|it| it.start).chain([it.range.end]));
        let is_lost = |&lsn: &u64| lsn >= from && !copies.iter().any(|held| held.is_sound_at(lsn));
        let end_of_piece = |lsn: u64| {
            let end_in = |held: &&Held| {
                let later = held.harmed.iter().filter(|it| it.start > lsn && !it.is_empty());
                later.map(|it| it.start).fold(held.range.end, u64::min)
            };
            copies.iter().filter(|held| held.is_sound_at(lsn)).map(end_in).max().unwrap_or(u64::MAX)
        };
        let is_shredded = |record: &&Entry| {
            (0..4).fold(u64::from(record.lsn), |lsn, _| end_of_piece(lsn)) < record.end.into()
        };
        let shredded = self.records.iter().filter(is_shredded).map(|record| u64::from(record.lsn));
        let lost = edges.chain([from]).filter(is_lost).chain(shredded.filter(|&lsn| lsn >= from));
        lost.fold(self.copies[0].range.end, u64::min).into()
    }

    /// The sources that still have a file, in any order.
    fn sources(&mut self, among: &[&'static str]) -> Vec<&'static str> {
        let has_file = |dir: &&str| {
            let held = self.copies.iter().find(|held| held.dir == *dir).unwrap();
            held.has_control
                || held
                    .segments
                    .iter()
                    .any(|&it| self.rig.disk.read_file(segment_path(dir, it)).is_ok())
        };
        let mut sources = Vec::from_iter(among.iter().copied().filter(has_file));
        self.rng.shuffle(&mut sources);
        sources
    }

    /// Checks that `dir` holds the records from `from` on, at least as far as their batches are sound.
    fn check(&self, dir: &str, from: Lsn, sound_until: Lsn) {
        let found = self.rig.contents_with(self.options.clone(), dir);
        let expected = &self.records[self.records.partition_point(|record| record.lsn < from)..];
        let owed =
            expected.iter().rposition(|record| record.ends_batch && record.end <= sound_until);
        assert!(
            found.len() >= owed.map_or(0, |last| last + 1),
            "sound to {sound_until}, but the last is {:?}",
            found.last()
        );
        assert_eq!(found, expected[..found.len()]);
    }
}

/// Runs `test` on case after case, and checks that `test` has said yes often enough to mean something.
fn for_cases(test: impl Fn(&mut Case) -> bool) {
    let cases = std::env::var("PAGEWAL_CASES").map_or(300, |text| text.parse().unwrap());
    let first = if std::env::var_os("PAGEWAL_SEED").is_some() { Seed::new().0 } else { 0 };
    let harmed = |index| {
        let seed = Seed(first.wrapping_add(index));
        test(&mut Case::new(seed.0))
    };
    let whole = (0..cases).filter(|&index| harmed(index)).count() as u64;
    assert!(cases < 100 || (cases / 2..cases).contains(&whole), "{whole} of {cases}, from {first}");
}

#[test]
fn a_log_whose_every_byte_is_sound_somewhere_is_mended_in_its_history() {
    for_cases(|case| {
        let (history, Range { start, end }) = (case.rig.history(LOG), case.copies[0].range.clone());
        case.harm();
        let sources = case.sources(&[TWIN, BACKUP, ARCHIVE]);
        let before = Vec::from_iter(sources.iter().map(|source| case.rig.files(source)));
        let repair = case.rig.repair(&sources).unwrap();
        let (kept, keeps_history) = (repair.kept(), repair.keeps_history());
        let mut sound_until = case.sound_until(start, Held::knows_its_history);
        // All that a backup has of its last open may be bad in every other copy.
        for cause in
            repair.passed_over().iter().filter(|it| it.to_string().contains("no other copy"))
        {
            assert_eq!(cause.path(), Some(BACKUP.as_ref()));
            sound_until = sound_until.min(cause.lsn().unwrap());
        }
        let is_whole = sound_until == end.into();
        let hides_end = |range: &Range<u64>| range.start < end + HEADER as u64 && end < range.end;
        if is_whole && !(case.is_crashed && case.copies[0].absent.iter().any(hides_end)) {
            let told = (repair.passed_over(), &case.copies);
            assert!(keeps_history && repair.dropped().is_empty(), "{repair:?} {told:x?}");
        }
        // After a crash, damage in the last flushes looks like a torn tail.
        assert!(case.is_crashed || keeps_history == (kept.end == end.into()), "{repair:?}");
        repair.apply().unwrap();
        assert_eq!(case.rig.history(LOG) == history, keeps_history);
        assert_eq!(inspect::open(case.rig.dir(LOG)).unwrap().end_lsn(), kept.end);
        case.check(LOG, start.into(), sound_until);
        assert!(sources.iter().map(|source| case.rig.files(source)).eq(before), "a source changed");
        is_whole
    });
}

#[test]
fn so_is_one_that_has_lost_its_control_file_too_but_in_a_new_history() {
    for_cases(|case| {
        let (history, Range { start, end }) = (case.rig.history(LOG), case.copies[0].range.clone());
        case.harm();
        case.rig.remove_control(LOG);
        let (sources, sound_until) =
            (case.sources(&[TWIN, BACKUP, ARCHIVE]), case.sound_until(start, |_| true));
        match case.rig.rebuild(&sources).and_then(|plan| plan.with_checkpoint(start.into())) {
            Ok(plan) => _ = plan.apply().unwrap(),
            Err(error) if error.kind() == ErrorKind::InvalidLsn => {
                let first = case.records.iter().find(|it| it.lsn >= start.into() && it.ends_batch);
                assert!(first.unwrap().end > sound_until, "{error}");
                return false;
            }
            Err(error) => {
                assert!(!case.copies[0].has_header(), "{error}");
                return false;
            }
        }
        assert_ne!(case.rig.history(LOG), history);
        case.check(LOG, start.into(), sound_until);
        sound_until == end.into()
    });
}

#[test]
fn damaged_copies_join_into_all_that_is_sound_in_any() {
    for_cases(|case| {
        case.harm();
        if case.rng.bool() {
            case.rig.remove_control(LOG);
            case.copies[0].has_control = false;
        }
        let (start, others) = (case.copies[2].range.start, case.sources(&[LOG, TWIN, ARCHIVE]));
        let (join, sound_until) =
            (case.rig.join(BACKUP, &others).unwrap(), case.sound_until(start, |_| true));
        let is_whole = sound_until == case.copies[0].range.end.into();
        assert!(!is_whole || join.lost().is_none(), "{join:?}");
        assert_eq!(
            join.restore(case.rig.dir(NEW), join.lost().map(|it| it.start)).unwrap(),
            join.kept().end
        );
        case.check(NEW, start.into(), sound_until);
        is_whole
    });
}
