//! A command's findings: lines of text as they come, or one JSON object at the end.
//!
//! A closed pipe stops the printing and not the work, so it never changes an exit code.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::Range;

use indicatif::{BinaryBytes, ProgressBar, ProgressFinish, ProgressStyle};
use pagewal::Lsn;
use pagewal::inspect::Inspection;
use serde_json::{Map, Value, json};

use crate::escape::write_json;
use crate::failure::{Failure, Outcome};

pub struct Report {
    json: Option<Map<String, Value>>,
    unwritten: Option<Failure>,
}

impl Report {
    pub fn new(json: bool) -> Report {
        Report { json: json.then(Map::new), unwritten: None }
    }

    /// For people only.
    pub fn line(&mut self, text: impl Display) {
        if self.json.is_none() && self.unwritten.is_none() {
            self.unwritten = writeln!(io::stdout(), "{text}").err().map(Failure::Output);
        }
    }

    /// For programs, from a command that does not end.
    pub fn json_line(&mut self, value: &Value) {
        if self.unwritten.is_none() {
            self.unwritten = write_json(&mut io::stdout(), value).err().map(Failure::Output);
        }
    }

    /// For programs only.
    pub fn value(&mut self, key: &str, value: impl Into<Value>) {
        if let Some(json) = &mut self.json {
            json.insert(key.to_owned(), value.into());
        }
    }

    pub fn labelled(&mut self, label: &str, text: impl Display) {
        self.line(format_args!("{:<17} {text}", label.replace('_', " ")));
    }

    pub fn field(&mut self, key: &str, value: impl Into<Value>, text: impl Display) {
        self.value(key, value);
        self.labelled(key, text);
    }

    /// A string in JSON. An LSN is one, because it can pass what a JSON number holds exactly.
    pub fn text(&mut self, key: &str, text: impl Display) {
        self.field(key, text.to_string(), text);
    }

    pub fn count(&mut self, key: &str, count: u64) {
        self.field(key, count, count);
    }

    pub fn bytes(&mut self, key: &str, bytes: u64) {
        self.value(&format!("{key}_bytes"), bytes);
        self.labelled(key, BinaryBytes(bytes));
    }

    /// Prints a range of `log`, and gives it as JSON.
    pub fn range(&mut self, label: &str, range: &Range<Lsn>, log: &Inspection) -> Value {
        let (from, to) = (range.start, range.end);
        let bytes = log.bytes_between(from, to);
        self.labelled(label, format_args!("{from} to {to}, {}", BinaryBytes(bytes)));
        json!({"from_lsn": from.to_string(), "to_lsn": to.to_string(), "bytes": bytes})
    }

    pub fn is_json(&self) -> bool {
        self.json.is_some()
    }

    /// Fails if a line could not be written, other than to a closed pipe.
    pub fn check(&mut self) -> Outcome {
        self.unwritten.take_if(|failure| !failure.is_closed_pipe()).map_or(Ok(()), Err)
    }

    /// Whether what is printed no longer reaches anyone.
    pub fn is_unread(&self) -> bool {
        self.unwritten.is_some()
    }

    pub fn finish(self, outcome: Outcome) -> Outcome {
        let (mut unwritten, outcome) = (self.unwritten, outcome.or_else(ignore_closed_pipe));
        if let Some(mut json) = self.json {
            json.extend(outcome.as_ref().err().map(|failure| ("error".into(), failure.json())));
            if !json.is_empty() {
                unwritten = write_json(&mut io::stdout(), &json).err().map(Failure::Output);
            }
        }
        outcome.and(unwritten.map_or(Ok(()), ignore_closed_pipe))
    }
}

fn ignore_closed_pipe(failure: Failure) -> Outcome {
    if failure.is_closed_pipe() { Ok(()) } else { Err(failure) }
}

/// On standard error, only if that is a terminal, and until it is dropped.
pub fn progress_bar(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("a valid template");
    ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear)
}
