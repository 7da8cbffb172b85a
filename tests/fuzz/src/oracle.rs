//! What must hold of a log, whatever its files contain.

use std::time::{Duration, SystemTime};

use pagewal::sim::SimDisk;
use pagewal::vfs::Dir;
use pagewal::{DirectIo, Error, ErrorKind, Lsn, Options, Result, Wal, inspect, offline};

use crate::image::{DIR, Image, PAGE, SEGMENT};
use crate::sample::{self, Kind, Sample};

/// Keeps a forged segment size from filling memory by way of the simulated disk.
const CAPACITY: u64 = 4 << 20;

pub struct Trial<'a> {
    pub sample: &'a Sample,
    /// The checksums were repaired, so the files may say anything and be believed.
    pub forged: bool,
    pub padded: bool,
    pub buffered: bool,
    /// Whether to kill the log, rather than close it, before opening it again.
    pub killed: bool,
    /// Whether to verify and repair the log before opening it.
    pub repaired: bool,
}

impl Trial<'_> {
    pub fn run(&self, image: &Image) {
        let disk = image.to_disk();
        disk.set_capacity(CAPACITY);
        if self.repaired {
            return self.repair(&disk);
        }
        match self.options(&disk).open(DIR) {
            Ok(wal) => self.use_log(&disk, wal, self.sample.proven),
            Err(error) => self.check_refusal(&error),
        }
    }

    fn repair(&self, disk: &SimDisk) {
        let dir = || Dir::on(disk.clone(), DIR);
        let verified = inspect::verify(dir()).inspect_err(|error| self.check_refusal(error));
        let repair = match offline::repair(dir()) {
            Ok(repair) => repair,
            Err(error) => return self.check_refusal(&error),
        };
        let is_whole = repair.damage().is_none();
        assert!(self.forged || verified.is_ok() || !is_whole, "repair missed damage: {verified:?}");
        let Some(_) = self.unless_forged(repair.apply()) else { return };
        inspect::verify(dir()).expect("a repaired log verifies");
        let Some(wal) = self.unless_forged(self.options(disk).open(DIR)) else { return };
        // Without keys, a repair sees nothing wrong with a sealed frame that was forged.
        if !(self.forged && self.sample.kind == Kind::Sealed) {
            replay(&wal).1.expect("a repaired log reads whole");
        }
        self.use_log(disk, wal, if is_whole { self.sample.proven } else { 0 });
    }

    fn options(&self, disk: &SimDisk) -> Options {
        let direct_io = if self.buffered { DirectIo::Never } else { DirectIo::Auto };
        let options = sample::options(disk, self.padded).direct_io(direct_io).create(false);
        self.sample.kind.apply(options, 2)
    }

    /// Forged features can ask for other keys than the sample's, for none, for streams or for a mirror.
    fn is_about_features(&self, error: &Error) -> bool {
        let said = error.to_string();
        error.kind() == ErrorKind::WrongKey
            || said.contains("the log is not encrypted")
            || said.contains("the log holds streams")
            || said.contains("one half of a mirror")
            || said.contains("note fails its authentication")
    }

    #[track_caller]
    fn check_refusal(&self, error: &Error) {
        match error.kind() {
            ErrorKind::Damaged | ErrorKind::NotFound => {}
            ErrorKind::Unsupported | ErrorKind::Full if self.forged => {}
            _ if self.forged && self.is_about_features(error) => {}
            _ => panic!("bad bytes gave the wrong kind of error: {error}"),
        }
    }

    /// A forged log may be on the point of running out of epochs, LSNs or space.
    #[track_caller]
    fn unless_used_up<T>(&self, result: Result<T>) -> Option<T> {
        let check = |error: &Error| {
            let used_up = error.kind() == ErrorKind::Full || error.to_string().contains("used up");
            assert!(self.forged && used_up, "a log that opened does not work: {error}");
        };
        result.inspect_err(check).ok()
    }

    /// The same, and forged features may refuse the call too.
    fn unless_forged<T>(&self, result: Result<T>) -> Option<T> {
        match result {
            Err(error) if self.forged && self.is_about_features(&error) => None,
            result => self.unless_used_up(result),
        }
    }

    /// A replay that gives no error must give `least` records or more.
    fn use_log(&self, disk: &SimDisk, wal: Wal, least: usize) {
        let (records, outcome) = replay(&wal);
        if self.sample.kind == Kind::Sealed {
            let is_authentic = |record| self.sample.records.contains(record);
            let from = self.sample.records[0].0;
            assert!(records.iter().filter(|(lsn, _)| *lsn >= from).all(is_authentic), "a forgery");
        }
        if let Err(error) = wal.lsn_at(SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 31)) {
            self.check_refusal(&error);
        }
        if let Err(error) = &outcome {
            self.check_refusal(error);
        }
        if !self.forged {
            assert!(self.sample.records.starts_with(&records), "a wrong record was read");
            assert!(outcome.is_err() || records.len() >= least, "a silent loss");
        }

        let Some(appended) = self.unless_used_up(wal.commit(b"one more")) else { return };
        if self.killed {
            sample::kill(disk, wal);
        } else {
            // An open reads no segment before the mark, but closing looks at the size of each.
            let is_resized =
                |path| disk.read_file(path).is_ok_and(|it| it.len() as u64 != PAGE + SEGMENT);
            match wal.close() {
                Err(error) if error.to_string().contains("resized") => {
                    assert!(is_resized(error.path().unwrap()), "{error}");
                }
                closed => _ = self.unless_used_up(closed),
            }
        }
        let wal = match self.options(disk).open(DIR) {
            // Recovery may meet a forged record past the end, which the first open did not read.
            Err(error) if self.forged && self.killed => return self.check_refusal(&error),
            reopened => self.unless_used_up(reopened),
        };
        let Some(wal) = wal else { return };
        let mut reader = wal.read_from(appended.lsn).unwrap();
        assert_eq!(reader.next_record().unwrap().unwrap().data(), b"one more");
        if !self.forged && outcome.is_ok() {
            let (now, outcome) = replay(&wal);
            outcome.unwrap();
            assert!(now[..now.len() - 1] == records, "reopening changed the records");
        }
    }
}

/// The records up to the end or the first error.
fn replay(wal: &Wal) -> (Vec<(Lsn, Vec<u8>)>, Result<()>) {
    let mut records = Vec::new();
    let outcome = wal.replay().and_then(|mut reader| {
        while let Some(record) = reader.next_record()? {
            records.push((record.lsn(), record.data().to_vec()));
        }
        Ok(())
    });
    (records, outcome)
}
