//! `dump`: a range of records, printed or counted.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::ops::Range;
use std::time::Duration;

use indicatif::BinaryBytes;
use pagewal::inspect::{Inspection, Status};
use pagewal::{ErrorKind, History, Lsn, Reader, Record};
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::args::{Dump, Format};
use crate::escape::{Hex, Text, write_json};
use crate::failure::{Failure, Outcome};
use crate::keys::Keychain;
use crate::report::{Report, progress_bar};
use crate::skip::{self, Item};
use crate::{select, time};

const BAR_WIDTH: u64 = 40;
/// How often a follower looks whether anyone still reads its output.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(dump: &Dump, report: &mut Report) -> Outcome {
    if dump.stats {
        return count(dump, report);
    }
    let style = Style::of(dump, report)?;
    buffered(|out| {
        if !dump.skip_damage {
            return read(dump, |record| match record {
                Some(record) => print(out, record, style),
                None => out.flush().and_then(|()| check_output()),
            });
        }
        let damage = skip::read(dump, |item| match item {
            Item::Record(record) => print(out, record, style),
            Item::Gap(range, damage) => print_gap(out, range, damage, style),
        })?;
        Ok(damage.map_or(Ok(()), Err)?)
    })
}

fn count(dump: &Dump, report: &mut Report) -> Outcome {
    let (mut sizes, mut batches, mut damage) = (Sizes::default(), 0, None);
    let mut count = |record: Record<'_>| {
        sizes.count(record.data());
        batches += u64::from(record.ends_batch());
    };
    if dump.skip_damage {
        let mut gaps = Vec::new();
        damage = skip::read(dump, |item| {
            match item {
                Item::Record(record) => count(record),
                Item::Gap(range, damage) => {
                    report.labelled("gap", format_args!("{} to {}", range.start, range.end));
                    gaps.extend(report.is_json().then(|| skip::json(range, damage)));
                }
            }
            Ok(())
        })?;
        report.value("gaps", gaps);
    } else {
        read(dump, |record| {
            record.into_iter().for_each(&mut count);
            Ok(())
        })?;
    }
    report.count("records", sizes.total);
    report.count("batches", batches);
    sizes.show(report, "records");
    Ok(damage.map_or(Ok(()), Err)?)
}

/// Fails as a write would, if the pipe has been closed.
fn check_output() -> io::Result<()> {
    #[cfg(unix)]
    {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let stdout = io::stdout();
        let mut polled = [PollFd::new(&stdout, PollFlags::OUT)];
        let is_closed =
            |polled: &PollFd<'_>| polled.revents().intersects(PollFlags::ERR | PollFlags::HUP);
        if poll(&mut polled, Some(&Timespec::default())).is_ok() && is_closed(&polled[0]) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
    }
    Ok(())
}

/// What `write` has printed is flushed even if it fails.
pub fn buffered(write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> Outcome) -> Outcome {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    write(&mut out).and(out.flush().map_err(Failure::Output))
}

/// Gives `take` each record in the range, and `None` before each wait for more.
fn read(dump: &Dump, mut take: impl FnMut(Option<Record<'_>>) -> io::Result<()>) -> Outcome {
    dump.check_order()?;
    let keys = Keychain::read(&dump.keys)?;
    let log = keys.inspect(&dump.log.dir)?;
    if dump.follow && log.status() == Status::Archive {
        return Err(Failure::Misuse("an archive cannot be followed; drop --follow".into()));
    }
    let lsn_at = |time: Option<_>| time.map(|time| time::position(&log, time)).transpose();
    let (from, to) = (lsn_at(dump.from_time)?, lsn_at(dump.to_time)?.or(dump.to));
    let from = from.or(dump.from).filter(|&from| from != Lsn::ZERO).unwrap_or(log.first_lsn());
    let mut reader = log.read_from(from).map_err(Failure::of_argument)?;
    let (end, mut skip) = (to.unwrap_or(log.end_lsn()).clamp(from, log.end_lsn()), 0);
    if let Some(count) = dump.tail {
        let start;
        (start, skip) = select::last_records(&log, from..end, dump, count)?;
        reader = log.read_from(start)?;
    }
    // Records on a terminal are progress enough.
    let has_bar =
        !dump.follow && (dump.stats || dump.grep.is_some() && !io::stdout().is_terminal());
    let template = "{wide_bar} {binary_bytes} of {binary_total_bytes}, {eta} left";
    let bar = has_bar.then(|| progress_bar(log.bytes_between(from, end), template));
    let is_wanted = |lsn| to.is_none_or(|to| lsn < to);
    let mut left = dump.limit.unwrap_or(u64::MAX);
    while left > 0 && is_wanted(reader.position()) {
        // Not for each record, since that reads the clock.
        let done = log.bytes_between(from, reader.position());
        bar.iter()
            .filter(|bar| done > bar.position() + (1 << 20))
            .for_each(|bar| bar.set_position(done));
        let went_on = match reader.next_record() {
            Ok(Some(record)) if !is_wanted(record.lsn()) => break,
            Ok(Some(record)) if !dump.matches(record.data()) => continue,
            Ok(Some(_)) if skip > 0 => {
                skip -= 1;
                continue;
            }
            Ok(Some(record)) => {
                left -= 1;
                Ok(take(Some(record))?)
            }
            Ok(None) if dump.follow => {
                take(None)?;
                reader.wait(LOOK_INTERVAL).map(drop)
            }
            Ok(None) => break,
            Err(error) => Err(error),
        };
        match went_on {
            Err(error) if error.kind() == ErrorKind::Closed => {
                reader = resume(&keys.inspect(&dump.log.dir)?, log.history(), reader.position())?;
            }
            other => other?,
        }
    }
    Ok(())
}

/// Goes on after the log has been opened again.
fn resume(log: &Inspection, history: History, position: Lsn) -> Outcome<Reader> {
    if log.history() != history {
        let message = "the log has a new history, so its LSNs mean other records; dump it again";
        return Err(Failure::Other(message.into()));
    }
    Ok(log.read_from(position)?)
}

/// How users' bytes are printed.
#[derive(Clone, Copy)]
pub struct Style {
    pub format: Format,
    pub is_json: bool,
    pub most: usize,
}

impl Style {
    pub fn of(dump: &Dump, report: &Report) -> Outcome<Style> {
        let (format, is_json) = (dump.format.unwrap_or(Format::Text), report.is_json());
        if format == Format::Raw && is_json {
            return Err(Failure::Misuse("--json and --format raw disagree; drop one".into()));
        }
        let most = dump.max_bytes.and_then(|most| most.try_into().ok()).unwrap_or(usize::MAX);
        Ok(Style { format, is_json, most })
    }

    pub fn cut(self, bytes: &[u8]) -> &[u8] {
        &bytes[..bytes.len().min(self.most)]
    }

    pub fn payload(self, bytes: &[u8]) -> Payload<'_> {
        let data = self.cut(bytes);
        let text = str::from_utf8(data).ok().filter(|_| self.format != Format::Hex);
        Payload { size: bytes.len(), data: text.map_or(Data::Hex(data), Data::Text) }
    }
}

#[derive(Serialize)]
struct Line<'a> {
    lsn: String,
    end: String,
    ends_batch: bool,
    #[serde(flatten)]
    payload: Payload<'a>,
}

#[derive(Serialize)]
pub struct Payload<'a> {
    size: usize,
    #[serde(flatten)]
    data: Data<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Data<'a> {
    Text(&'a str),
    Hex(#[serde(serialize_with = "as_hex")] &'a [u8]),
}

fn as_hex<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&Hex(bytes))
}

fn print(out: &mut impl Write, record: Record<'_>, style: Style) -> io::Result<()> {
    let (lsn, size, ends_batch) = (record.lsn(), record.data().len(), record.ends_batch());
    let (data, goes_on) = (style.cut(record.data()), if ends_batch { ' ' } else { '+' });
    match (style.format, style.is_json) {
        (Format::Text, false) => writeln!(out, "{lsn} {size:>6}{goes_on} {}", Text(data)),
        (Format::Hex, false) => writeln!(out, "{lsn} {size:>6}{goes_on} {}", Hex(data)),
        (Format::Raw, _) => out.write_all(data),
        _ => {
            let (lsn, end) = (lsn.to_string(), record.end().to_string());
            write_json(out, &Line { lsn, end, ends_batch, payload: style.payload(record.data()) })
        }
    }
}

fn print_gap(
    out: &mut impl Write,
    range: &Range<Lsn>,
    damage: &pagewal::Error,
    style: Style,
) -> io::Result<()> {
    let line = format_args!("{} gap to {}: {damage}", range.start, range.end);
    match (style.format, style.is_json) {
        (_, true) => write_json(out, &json!({"gap": skip::json(range, damage)})),
        // Among raw bytes it could not be told from them.
        (Format::Raw, _) => writeln!(io::stderr(), "{line}").or(Ok(())),
        _ => writeln!(out, "{line}"),
    }
}

#[derive(Default)]
pub struct Sizes {
    pub total: u64,
    bytes: u64,
    largest: u64,
    /// By the least power of two that holds them; empty records by zero.
    histogram: BTreeMap<u64, u64>,
}

impl Sizes {
    pub fn count(&mut self, data: &[u8]) {
        let size = data.len() as u64;
        self.total += 1;
        self.bytes += size;
        self.largest = self.largest.max(size);
        *self.histogram.entry(if size == 0 { 0 } else { size.next_power_of_two() }).or_default() +=
            1;
    }

    /// `counted` is the key of each row's count.
    pub fn show(&self, report: &mut Report, counted: &str) {
        report.bytes("data", self.bytes);
        report.bytes("largest", self.largest);
        let most = self.histogram.values().copied().fold(1, u64::max);
        let rows = self.histogram.iter().map(|(&size, &records)| {
            let bar = "#".repeat((records * BAR_WIDTH).div_ceil(most) as usize);
            report
                .labelled(&format!("up to {}", BinaryBytes(size)), format!("{records:<12} {bar}"));
            json!({"up_to_bytes": size, counted: records})
        });
        let rows = Vec::from_iter(rows);
        report.value("histogram", rows);
    }
}
