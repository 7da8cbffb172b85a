//! The command line. The doc comments here are its help.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ArgGroup, Parser, Subcommand, ValueEnum, ValueHint};
use pagewal::Lsn;
use pagewal::sync::{Method, SyncMethod};
use regex::bytes::Regex;

use crate::time;

/// The options of `dump` that go by the log, and so not by a stream.
const BY_LOG: [&str; 5] = ["from", "to", "from_time", "to_time", "follow"];
const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 misuse, 3 damage, 4 needs --yes.";

/// Looks at, checks, copies, archives and repairs pagewal logs, and measures a disk's sync methods
#[derive(Parser)]
#[command(name = "pagewal", version, after_help = EXIT_CODES)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show a log's writer, positions, features, checkpoint, slots, disk use and streams
    Info {
        #[command(flatten)]
        log: Log,
        #[command(flatten)]
        keys: KeyFiles,
    },
    /// Print a log's records or one of its streams, or statistics of them
    Dump(Dump),
    /// Check every checksum and the index of any streams, and tell a torn tail from damage
    Verify {
        #[command(flatten)]
        log: Log,
        #[command(flatten)]
        keys: KeyFiles,
    },
    /// Copy a log, even a live one, without changing it
    Backup {
        #[command(flatten)]
        log: Log,
        /// A directory that holds no log yet
        #[arg(value_hint = ValueHint::DirPath)]
        new_dir: PathBuf,
    },
    /// Show what a repair would take from copies, and what it would drop; with --yes, do it
    Repair(Repair),
    /// Show what lies from an LSN on; with --yes, drop it
    Truncate {
        #[command(flatten)]
        log: Log,
        /// The start of the first batch to drop
        lsn: Lsn,
        #[command(flatten)]
        keys: KeyFiles,
        /// Go ahead
        #[arg(long)]
        yes: bool,
    },
    /// Make a new log from an archive or a backup, or from several copies together
    Restore(Restore),
    /// Show what only one slot keeps; with --yes, remove the slot
    RemoveSlot {
        #[command(flatten)]
        log: Log,
        /// The slot's name
        name: String,
        /// Ask the running writer to remove it, and wait until it has
        #[arg(long)]
        live: bool,
        /// How many seconds to wait for that writer
        #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds, requires = "live")]
        timeout: Duration,
        /// Go ahead
        #[arg(long)]
        yes: bool,
    },
    /// Check both halves of a mirror that is not open, and mend each from the other
    Scrub {
        /// The directory of one half
        #[arg(value_parser = directory(), value_hint = ValueHint::DirPath)]
        dir: PathBuf,
        /// That of the other
        #[arg(value_parser = directory(), value_hint = ValueHint::DirPath)]
        mirror: PathBuf,
    },
    /// Show a mirror's halves; with --yes, say that the other half is gone for good
    Promote {
        #[command(flatten)]
        log: Log,
        /// Ask the running writer to do it, and wait until it has
        #[arg(long)]
        live: bool,
        /// How many seconds to wait for that writer
        #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds, requires = "live")]
        timeout: Duration,
        /// Promote a damaged half too, although its backups and archives may then no longer mend it
        #[arg(long, conflicts_with = "live")]
        despite_damage: bool,
        /// Go ahead
        #[arg(long)]
        yes: bool,
    },
    /// Copy the finished segments of a log, even a live one, into an archive
    Archive {
        /// The directory of a log or a backup
        #[arg(value_parser = directory(), value_hint = ValueHint::DirPath)]
        dir: PathBuf,
        /// A new directory, or this log's archive so far
        #[arg(value_hint = ValueHint::DirPath)]
        archive: PathBuf,
        /// Wait for more segments, across restarts of the writer
        #[arg(long, short)]
        follow: bool,
    },
    /// Show what an archive has before an LSN, a time or a backup; with --yes, drop it
    Prune(Prune),
    /// Measure each sync method on a disk, and recommend options
    TestSync(TestSync),
    /// Print a completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
pub struct Log {
    /// The directory of a log, a backup or an archive, or a segment file in it
    #[arg(value_parser = directory(), value_hint = ValueHint::AnyPath)]
    pub dir: PathBuf,
}

#[derive(clap::Args)]
pub struct KeyFiles {
    /// A file with a key of an encrypted log, as 32 bytes or in hexadecimal. Repeat it for more
    #[arg(long, value_name = "[ID=]FILE", value_hint = ValueHint::FilePath)]
    pub key_file: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct Repair {
    #[command(flatten)]
    pub log: Log,
    /// Take what is bad from this archive, backup or mirror's half. Repeat it for more
    #[arg(long, value_name = "COPY", value_parser = directory(), value_hint = ValueHint::DirPath)]
    pub from: Vec<PathBuf>,
    /// Make a new control file from the segments, if the old one is lost, bad or out of date
    #[arg(long)]
    pub rebuild_control: bool,
    /// Start the rebuilt log at this batch, not at the oldest in its files
    #[arg(long, value_name = "LSN", requires = "rebuild_control")]
    pub checkpoint: Option<Lsn>,
    /// Save the old files under this directory, as when the log's disk is full
    #[arg(long, value_name = "ELSEWHERE", value_hint = ValueHint::DirPath)]
    pub save_to: Option<PathBuf>,
    #[command(flatten)]
    pub keys: KeyFiles,
    /// Go ahead
    #[arg(long)]
    pub yes: bool,
}

#[derive(clap::Args)]
pub struct Restore {
    #[command(flatten)]
    pub log: Log,
    /// A directory that holds no log yet
    #[arg(value_hint = ValueHint::DirPath)]
    pub new_dir: PathBuf,
    /// Go on with, and mend from, this archive, backup or old log. Repeat it for more
    #[arg(long, value_name = "COPY", value_parser = directory(), value_hint = ValueHint::DirPath)]
    pub with: Vec<PathBuf>,
    /// The start of the first batch to leave out
    #[arg(long = "to", alias = "until", value_name = "LSN")]
    pub end: Option<Lsn>,
    /// Leave out all from after this time, such as 2026-03-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse, conflicts_with = "end")]
    pub to_time: Option<SystemTime>,
    #[command(flatten)]
    pub keys: KeyFiles,
}

#[derive(clap::Args)]
pub struct Dump {
    #[command(flatten)]
    pub log: Log,
    /// Start here, not at the oldest record
    #[arg(long, value_name = "LSN")]
    pub from: Option<Lsn>,
    /// Stop before the record that starts here or later
    #[arg(long, alias = "until", value_name = "LSN")]
    pub to: Option<Lsn>,
    /// Start where the log was at this time, such as 2026-03-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse, conflicts_with = "from")]
    pub from_time: Option<SystemTime>,
    /// Stop where the log was at this time
    #[arg(long, value_name = "TIME", value_parser = time::parse, conflicts_with_all = ["to", "follow"])]
    pub to_time: Option<SystemTime>,
    /// Print this stream's values and entries in place of the records
    #[arg(long, value_name = "ID", conflicts_with_all = BY_LOG)]
    pub stream: Option<u64>,
    /// Start at this entry of the stream, not at its first
    #[arg(long, value_name = "INDEX", requires = "stream", conflicts_with_all = BY_LOG)]
    pub from_index: Option<u64>,
    #[command(flatten)]
    pub keys: KeyFiles,
    /// Stop after this many records or entries
    #[arg(long, short = 'n', value_name = "COUNT")]
    pub limit: Option<u64>,
    /// Take only records or entries that this regular expression finds something in
    #[arg(long, value_name = "PATTERN", value_parser = pattern, allow_hyphen_values = true)]
    pub grep: Option<Regex>,
    /// Take only the last so many records or entries
    #[arg(long, value_name = "COUNT")]
    pub tail: Option<u64>,
    /// How to print each record [default: text]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    /// Print no more than this of each record, such as 100 or 4KiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_bytes: Option<u64>,
    /// Wait for more records, across restarts of the writer
    #[arg(long, short)]
    pub follow: bool,
    /// Go on past damage: print every batch that is whole, and a line for each gap
    #[arg(long, conflicts_with_all = ["follow", "tail", "stream", "from_time", "to_time"])]
    pub skip_damage: bool,
    /// Print counts and a histogram of sizes in place of the records
    #[arg(long, conflicts_with_all = ["follow", "format", "max_bytes"])]
    pub stats: bool,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("point").required(true))]
pub struct Prune {
    /// The directory of an archive
    #[arg(value_parser = directory(), value_hint = ValueHint::DirPath)]
    pub archive: PathBuf,
    /// Keep all that it takes to read from here
    #[arg(long, value_name = "LSN", group = "point")]
    pub before: Option<Lsn>,
    /// Keep all that it takes to restore to this time, such as 2026-03-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse, group = "point")]
    pub before_time: Option<SystemTime>,
    /// Keep all from this backup's checkpoint on
    #[arg(long, value_name = "BACKUP", value_parser = directory(), group = "point")]
    pub before_backup: Option<PathBuf>,
    /// Go ahead
    #[arg(long)]
    pub yes: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// A line for each record, escaped
    Text,
    /// The same in hexadecimal
    Hex,
    /// The bytes alone, back to back and not escaped
    Raw,
    /// JSON Lines
    #[value(alias = "jsonl")]
    Json,
}

#[derive(clap::Args)]
pub struct TestSync {
    /// A directory on the disk to measure
    #[arg(value_parser = directory(), value_hint = ValueHint::DirPath)]
    pub dir: PathBuf,
    /// The time for each of about 40 tests
    #[arg(long, short, default_value = "1", value_parser = seconds)]
    pub seconds: Duration,
    /// Compare only these sync methods with the default
    #[arg(long, value_delimiter = ',', value_parser = method)]
    pub method: Vec<Method>,
    /// The size of the test's file, from 16 KiB to 1 GiB
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = file_size)]
    pub file_size: u64,
}

impl Args {
    /// `dump --format json` is `dump --json`.
    pub fn wants_json(&self) -> bool {
        self.json || matches!(self.command, Command::Dump(Dump { format: Some(Format::Json), .. }))
    }

    /// Exits with help, or with code 2, where that is what the words call for.
    pub fn from_command_line() -> Args {
        let mut words: Vec<OsString> = Vec::new();
        for word in std::env::args_os() {
            // A shell splits `16 MB` in two.
            let before = words[words.len().saturating_sub(2)..].join(OsStr::new("="));
            let is_split =
                before.to_string_lossy().rsplit_once('=').is_some_and(|(flag, number)| {
                    (flag.ends_with("--max-bytes") || flag.ends_with("--file-size"))
                        && size(&format!("{number} {}", word.display())).is_ok()
                });
            match words.last_mut() {
                Some(number) if is_split && !Path::new(&word).exists() => number.push(word),
                _ => words.push(word),
            }
        }
        Args::parse_from(words)
    }
}

fn directory() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        if !path.metadata().is_ok_and(|found| !found.is_dir()) {
            return Ok(path);
        }
        if path.extension().is_none_or(|extension| extension != "wal") && !path.ends_with("control")
        {
            return Err("this is a file, but no segment; name the log's directory");
        }
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        Ok(parent.unwrap_or(Path::new(".")).to_owned())
    })
}

fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| match error {
        regex::Error::Syntax(_) => {
            format!("{error}\nPut a backslash before a sign to match it as it is.")
        }
        _ => error.to_string(),
    })
}

/// Every unit is a power of 1024.
fn size(text: &str) -> Result<u64, String> {
    let parsed = parse_size::Config::new().with_binary().parse_size(text.trim());
    parsed.map_err(|error| format!("{error}; write a size as 4096, 16MiB, 16m or 16 MB"))
}

fn file_size(text: &str) -> Result<u64, String> {
    let bytes = Some(size(text)?).filter(|bytes| (16 << 10..=1 << 30).contains(bytes));
    bytes.ok_or_else(|| "use from 16 KiB to 1 GiB".into())
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.trim().trim_end_matches('s').parse().ok();
    let number = number.filter(|number| (0.001..=3600.0).contains(number));
    number.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.001 to 3600")
}

fn method(text: &str) -> Result<Method, Box<dyn std::error::Error + Send + Sync>> {
    let method: Method = text.parse()?;
    method.check_supported()?;
    Ok(method)
}
