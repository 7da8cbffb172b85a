//! Logs that pass between two versions. `run` builds this against each, so it has 0.1.0's API alone.
//!
//! `write DIR` makes the logs, and notes beside each what it was given. `check DIR` compares each
//! log with its notes, and then appends to both. `refuse DIR` and `lack DIR` try to use the logs of
//! format 2 there: as a release that does not know it, and as a build without their features.

#[path = "../../examples/raft/tests/store/sample.rs"]
mod sample;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, mem};

use pagewal::{Batch, DirectIo, ErrorKind, Lsn, Options, Reader, Wal, inspect, offline};
use serde::{Deserialize, Serialize};

const SEGMENT: u64 = 64 << 10;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    lsn: u64,
    data: Vec<u8>,
    ends_batch: bool,
}

/// What a log must hold. It comes from the calls that wrote the log, never from reading it.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Notes {
    records: Vec<Record>,
    checkpoint: (u64, Vec<u8>),
    slots: Vec<(String, u64)>,
    is_archive: bool,
}

struct Log {
    dir: PathBuf,
    wal: Wal,
    notes: Notes,
}

impl Notes {
    fn save(&self, dir: &Path) {
        fs::write(dir.with_extension("notes"), rmp_serde::to_vec(self).unwrap()).unwrap();
    }

    fn before(&self, end: Lsn) -> Notes {
        let records = self.records.iter().filter(|record| Lsn::from(record.lsn) < end);
        Notes { records: records.cloned().collect(), ..self.clone() }
    }

    #[track_caller]
    fn assert_read_by(&self, mut reader: Reader, from: u64) {
        for expected in self.records.iter().filter(|record| record.lsn >= from) {
            let found = reader.next_record().unwrap().expect("a record is missing");
            let (lsn, data) = (found.lsn().into(), found.data().to_vec());
            let found = Record { lsn, data, ends_batch: found.ends_batch() };
            assert!(found == *expected, "the record at {} differs", Lsn::from(expected.lsn));
        }
        assert!(reader.next_record().unwrap().is_none(), "there is a record too many");
    }
}

impl Log {
    fn create(dir: PathBuf, options: Options) -> Log {
        Log::new(options.open(&dir).unwrap(), dir)
    }

    fn new(wal: Wal, dir: PathBuf) -> Log {
        let notes = Notes { checkpoint: (wal.first_lsn().into(), Vec::new()), ..Notes::default() };
        Log { dir, wal, notes }
    }

    /// Commits records of these lengths as one batch, and gives its start.
    fn commit(&mut self, lens: &[usize]) -> Lsn {
        let mut rng = fastrand::Rng::with_seed(self.wal.end_lsn().into());
        let records = Vec::from_iter(lens.iter().map(|&len| random(&mut rng, len)));
        let lsns = if let [record] = &records[..] {
            vec![self.wal.commit(record).unwrap().lsn]
        } else {
            let mut batch = Batch::new();
            records.iter().for_each(|record| batch.push(record));
            self.wal.append_batch(&mut batch).unwrap();
            self.wal.flush_all().unwrap();
            batch.lsns().collect()
        };
        for (&lsn, data) in lsns.iter().zip(records) {
            let ends_batch = Some(&lsn) == lsns.last();
            self.notes.records.push(Record { lsn: lsn.into(), data, ends_batch });
        }
        lsns[0]
    }

    /// Records that are empty, small, and across pages and segments. Gives a position among them.
    fn fill(&mut self) -> Lsn {
        self.commit(&[5]);
        self.commit(&[0]);
        self.commit(&[9000, 0, 70_000]);
        let middle = self.commit(&[4072]);
        self.commit(&[1, 2, 3]);
        middle
    }

    fn checkpoint(&mut self, lsn: Lsn, note: &[u8]) {
        self.wal.checkpoint_with(lsn, note).unwrap();
        self.notes.checkpoint = (lsn.into(), note.to_vec());
    }

    fn close(self) -> (PathBuf, Notes) {
        self.wal.close().unwrap();
        self.notes.save(&self.dir);
        (self.dir, self.notes)
    }

    /// The process ends with the log open, which leaves the files as a kill does.
    fn abandon(self) {
        self.notes.save(&self.dir);
        mem::forget(self.wal);
    }
}

fn random(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

fn small() -> Options {
    Options::new().segment_size(SEGMENT).flush_interval(Duration::MAX)
}

/// Flips a bit in the record that starts with these bytes.
fn damage(dir: &Path, record: &[u8]) {
    for path in fs::read_dir(dir).unwrap().map(|file| file.unwrap().path()) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(16).position(|window| window == &record[..16]) {
            bytes[at] ^= 1;
            return fs::write(path, bytes).unwrap();
        }
    }
    panic!("no file holds the record");
}

fn write_closed(root: &Path) {
    for (name, options) in [
        ("defaults", Options::new()),
        ("pages-of-4k", small().page_size(4 << 10)),
        ("pages-of-64k", small().page_size(64 << 10).segment_size(2 * SEGMENT)),
        ("buffered", small().direct_io(DirectIo::Never)),
    ] {
        let mut log = Log::create(root.join(name), options.clone());
        log.fill();
        let (dir, notes) = log.close();
        let mut log = Log { wal: options.open(&dir).unwrap(), dir, notes };
        log.fill();
        log.close();
    }

    let mut log = Log::create(root.join("slots"), small());
    let (first, second) = (log.fill(), log.fill());
    for (name, lsn) in [("archiver", second), ("réplica", first)] {
        log.wal.create_slot(name, lsn).unwrap();
        log.notes.slots.push((name.into(), lsn.into()));
    }
    log.checkpoint(second, b"snapshot 7");
    log.close();
}

fn write_copies(root: &Path) {
    let mut log = Log::create(root.join("original"), small());
    let middle = log.fill();
    let (backup, archive) = (root.join("backup"), root.join("archive"));
    log.wal.backup(&backup).unwrap();
    log.notes.save(&backup);

    log.fill();
    log.wal.switch_segment().unwrap();
    let mut finished = log.wal.finished_segments(log.wal.first_lsn()).unwrap();
    while let Some(segment) = finished.next_segment().unwrap() {
        segment.copy_to(&archive).unwrap();
    }
    Notes { is_archive: true, ..log.notes.clone() }.save(&archive);

    for (name, source) in [("restored-backup", backup), ("restored-archive", archive)] {
        offline::restore(&source, root.join(name), Some(middle)).unwrap();
        log.notes.before(middle).save(&root.join(name));
    }
    log.close();
}

fn write_cut(root: &Path) {
    let mut log = Log::create(root.join("truncated"), small());
    let middle = log.fill();
    log.fill();
    let (dir, notes) = log.close();
    offline::truncate(&dir, middle).unwrap();
    notes.before(middle).save(&dir);

    let mut log = Log::create(root.join("repaired"), small());
    let middle = log.fill();
    log.fill();
    let (dir, notes) = log.close();
    damage(
        &dir,
        &notes.records.iter().find(|record| Lsn::from(record.lsn) == middle).unwrap().data,
    );
    offline::repair(&dir).unwrap().apply().unwrap();
    notes.before(middle).save(&dir);
}

fn write_killed(root: &Path) {
    let mut log = Log::create(root.join("recycled"), small().max_size(4 * (SEGMENT + 8192)));
    for _ in 0..12 {
        let last = log.commit(&[20_000, 20_001]);
        log.checkpoint(last, b"");
    }
    assert!(log.wal.stats().segments_recycled > 0);
    log.abandon();

    let dir = root.join("padded");
    match small().pad_flushes(true).open(&dir) {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            println!("skipped the padded log: {error}");
        }
        wal => {
            let mut log = Log::new(wal.unwrap(), dir);
            log.fill();
            log.abandon();
        }
    }

    let mut log = Log::create(root.join("torn"), small());
    log.fill();
    let unflushed = random(&mut fastrand::Rng::with_seed(1), 9000);
    log.wal.write_out(log.wal.append(&unflushed).unwrap().end).unwrap();
    damage(&log.dir, &unflushed);
    log.abandon();

    let mut log = Log::create(root.join("killed"), small());
    log.fill();
    log.abandon();
}

fn check_and_extend(dir: PathBuf, mut notes: Notes) {
    let checkpoint = notes.checkpoint.0;
    inspect::verify(&dir).unwrap();
    notes.assert_read_by(inspect::open(&dir).unwrap().replay().unwrap(), checkpoint);
    if mem::take(&mut notes.is_archive) {
        let archive = dir.with_extension("moved");
        fs::rename(&dir, &archive).unwrap();
        offline::restore(&archive, &dir, None).unwrap();
    }

    let wal = Options::new().create(false).open(&dir).unwrap();
    let found = wal.last_checkpoint();
    assert_eq!((found.lsn.into(), found.note.to_vec()), notes.checkpoint);
    let slots = wal.slots().into_iter().map(|slot| (slot.name, slot.lsn.into()));
    assert_eq!(Vec::from_iter(slots), notes.slots);
    notes.assert_read_by(wal.replay().unwrap(), checkpoint);
    for &(_, lsn) in &notes.slots {
        notes.assert_read_by(wal.read_from(lsn.into()).unwrap(), lsn);
    }

    let mut log = Log { dir, wal, notes };
    log.fill();
    log.close();
}

fn files_in(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(dir).unwrap().map(|file| file.unwrap().path());
    let paths = paths.filter(|path| !path.ends_with("lock"));
    let mut files = Vec::from_iter(paths.map(|path| (path.clone(), fs::read(path).unwrap())));
    files.sort();
    files
}

fn assert_unsupported(outcome: pagewal::Result<()>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains(words), "{error}");
}

fn refuse(dir: &Path, copy: &Path) {
    let mut outcomes =
        vec![inspect::verify(dir).map(drop), offline::restore(dir, copy, None).map(drop)];
    if dir.join("control").exists() {
        outcomes.extend([
            Wal::open(dir).map(drop),
            offline::repair(dir).map(drop),
            offline::truncate(dir, SEGMENT.into()),
        ]);
    }
    outcomes.into_iter().for_each(|outcome| assert_unsupported(outcome, "version 2"));
    assert!(!copy.exists());
}

/// Upkeep takes no codec, and opening names the one that it lacks.
fn lack(dir: &Path, copy: &Path) {
    let records = inspect::verify(dir).unwrap().records;
    offline::restore(dir, copy, None).unwrap();
    assert!(records > 0 && inspect::verify(copy).unwrap().records == records);
    assert!(offline::repair(copy).unwrap().damage().is_none());
    let names = [("v2-zstd", "`zstd`"), ("v2-torn", "`encryption`")];
    let feature = names.iter().find(|(name, _)| dir.ends_with(name)).map_or("`lz4`", |(_, it)| it);
    let log = if dir.join("control").exists() { dir } else { copy };
    assert_unsupported(Wal::open(log).map(drop), feature);
    fs::remove_dir_all(copy).unwrap();
}

/// Checks that `use_log` leaves each log in `root` as it was.
fn leave_unchanged(root: &Path, use_log: fn(&Path, &Path)) {
    let dirs = Vec::from_iter(fs::read_dir(root).unwrap().map(|dir| dir.unwrap().path()));
    assert!(!dirs.is_empty(), "no logs in {}", root.display());
    for dir in dirs {
        println!("  {}", dir.file_name().unwrap().display());
        let before = files_in(&dir);
        use_log(&dir, &root.join("copy"));
        assert!(files_in(&dir) == before, "its files have changed");
    }
}

#[tokio::main]
async fn main() {
    let args = Vec::from_iter(env::args().skip(1));
    let [action, root] = &args[..] else { panic!("usage: write|check|refuse|lack DIR") };
    let root = Path::new(root);
    let (raft, raft_end) = (root.join("raft"), root.join("raft.end"));
    let end = match &action[..] {
        "refuse" => return leave_unchanged(root, refuse),
        "lack" => return leave_unchanged(root, lack),
        "write" => {
            sample::write(&raft).await;
            write_closed(root);
            write_copies(root);
            write_cut(root);
            write_killed(root);
            sample::END
        }
        "check" => {
            let files = fs::read_dir(root).unwrap().map(|file| file.unwrap().path());
            let mut all =
                Vec::from_iter(files.filter(|path| path.extension() == Some("notes".as_ref())));
            assert!(!all.is_empty(), "no logs in {}", root.display());
            all.sort();
            for path in all {
                println!("  {}", path.file_stem().unwrap().display());
                let notes = rmp_serde::from_slice(&fs::read(&path).unwrap()).unwrap();
                check_and_extend(path.with_extension(""), notes);
            }
            println!("  raft");
            let end = fs::read_to_string(&raft_end).unwrap().parse().unwrap();
            sample::check_and_extend(&raft, end).await
        }
        _ => panic!("usage: write|check|refuse|lack DIR"),
    };
    fs::write(raft_end, end.to_string()).unwrap();
}
