//! `dump --stream`: one stream's values and entries, printed or counted.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::Range;

use pagewal::streams::{Entries, View};
use serde::Serialize;

use crate::args::{Dump, Format};
use crate::dump::{self, Payload, Sizes, Style};
use crate::escape::{Hex, Text, write_json};
use crate::failure::{Failure, Outcome};
use crate::keys::Keychain;
use crate::report::Report;
use crate::{select, streams};

/// The most that one read holds, but for a single larger entry. Empty ones take memory too.
const PIECE_BYTES: usize = 1 << 20;
const PIECE_ENTRIES: u64 = 4096;

enum Item<'a> {
    Value(&'a [u8], &'a [u8]),
    Entry(u64, &'a [u8]),
}

pub fn run(dump: &Dump, id: u64, report: &mut Report) -> Outcome {
    if dump.stats {
        let mut sizes = Sizes::default();
        read(dump, id, |item| {
            if let Item::Entry(_, entry) = item {
                sizes.count(entry);
            }
            Ok(())
        })?;
        report.count("entries", sizes.total);
        sizes.show(report, "entries");
        return Ok(());
    }
    let style = Style::of(dump, report)?;
    dump::buffered(|out| read(dump, id, |item| print(out, item, style)))
}

/// Gives `take` each value, and then each entry that is wanted.
fn read(dump: &Dump, id: u64, mut take: impl FnMut(Item<'_>) -> io::Result<()>) -> Outcome {
    let (dir, keys) = (&dump.log.dir, Keychain::read(&dump.keys)?);
    let log = keys.inspect(dir)?;
    if !streams::are_in(&log) {
        return Err(Failure::Misuse(format!("{dir:?} holds no streams; drop --stream")));
    }
    // What is left outlasts a view, so that the next goes on where that one was overtaken.
    let (mut left, mut limit) = (None, dump.limit.unwrap_or(u64::MAX));
    streams::with_view((&log, dir, &keys), |view| {
        let (left, skip) = match &mut left {
            Some(left) => left,
            None => {
                let wanted = wanted(dump, view, id)?;
                let values = view.values(id);
                let mut values =
                    values.iter().filter(|(key, value)| dump.matches(key) || dump.matches(value));
                values.try_for_each(|(key, value)| take(Item::Value(key, value)))?;
                left.insert(wanted)
            }
        };
        each_match((dump, view, id), left, &mut limit, |index, entry| {
            let is_taken = *skip == 0;
            *skip = skip.saturating_sub(1);
            if is_taken { take(Item::Entry(index, entry)).map(|()| true) } else { Ok(false) }
        })
    })
}

/// Goes through the entries that match, until `take` has taken `limit` of them. Both keep count.
fn each_match(
    (dump, view, id): (&Dump, &View<'_>, u64),
    left: &mut Range<u64>,
    limit: &mut u64,
    mut take: impl FnMut(u64, &[u8]) -> io::Result<bool>,
) -> Outcome {
    let mut entries = Entries::new();
    while left.start < left.end && *limit > 0 {
        let most = if dump.grep.is_some() { PIECE_ENTRIES } else { PIECE_ENTRIES.min(*limit) };
        view.read(id, left.start..left.end.min(left.start + most), PIECE_BYTES, &mut entries)?;
        if entries.is_empty() {
            // The stream has been cut meanwhile.
            break;
        }
        for (index, entry) in entries.iter().filter(|(_, entry)| dump.matches(entry)) {
            *limit -= u64::from(*limit > 0 && take(index, entry)?);
        }
        left.start = entries.range().end;
    }
    Ok(())
}

/// The entries to go through, and how many matches to skip.
fn wanted(dump: &Dump, view: &View<'_>, id: u64) -> Outcome<(Range<u64>, u64)> {
    // Reading nothing fails only if there is no such stream.
    view.read(id, 0..0, 0, &mut Entries::new())?;
    let held = view.range(id).unwrap_or_default();
    let from = dump.from_index.unwrap_or(held.start);
    if from < held.start || from > held.end {
        let message = format!("--from-index {from} lies outside stream {id}, which has {held:?}");
        return Err(Failure::Misuse(message));
    }
    let Some(count) = dump.tail else { return Ok((from..held.end, 0)) };
    let (start, skip) = select::tail(from..held.end, (count, count), |from, to| {
        let mut limit = u64::MAX;
        each_match((dump, view, id), &mut (from..to), &mut limit, |_, _| Ok(true))?;
        Ok((from, u64::MAX - limit))
    })?;
    Ok((start..held.end, skip))
}

#[derive(Serialize)]
#[serde(untagged)]
enum Line<'a> {
    Value {
        key: Payload<'a>,
        value: Payload<'a>,
    },
    Entry {
        index: u64,
        #[serde(flatten)]
        payload: Payload<'a>,
    },
}

fn print(out: &mut impl Write, item: Item<'_>, style: Style) -> io::Result<()> {
    let whole = Style { most: usize::MAX, ..style };
    match (item, style.format, style.is_json) {
        (Item::Value(..), Format::Raw, _) => Ok(()),
        (Item::Entry(_, entry), Format::Raw, _) => out.write_all(style.cut(entry)),
        (Item::Value(key, value), _, false) => {
            print_text(out, "key", key, whole)?;
            print_text(out, "value", value, style)
        }
        (Item::Entry(index, entry), _, false) => print_text(out, index, entry, style),
        (Item::Value(key, value), _, true) => {
            write_json(out, &Line::Value { key: whole.payload(key), value: style.payload(value) })
        }
        (Item::Entry(index, entry), _, true) => {
            write_json(out, &Line::Entry { index, payload: style.payload(entry) })
        }
    }
}

fn print_text(
    out: &mut impl Write,
    label: impl Display,
    bytes: &[u8],
    style: Style,
) -> io::Result<()> {
    let (size, data) = (bytes.len(), style.cut(bytes));
    match style.format {
        Format::Hex => writeln!(out, "{label:<5} {size:>6}  {}", Hex(data)),
        _ => writeln!(out, "{label:<5} {size:>6}  {}", Text(data)),
    }
}
