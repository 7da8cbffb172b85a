//! The ways in which a command ends, and their exit codes.

use std::{fmt, io};

use pagewal::ErrorKind;
use serde_json::{Value, json};

pub type Outcome<T = ()> = Result<T, Failure>;

pub enum Failure {
    Log(pagewal::Error),
    /// A segment was let go of before it was archived.
    Missed(pagewal::Error),
    /// No writer answered a request.
    NoAnswer(String),
    Misuse(String),
    Other(String),
    /// The ids of the keys that the log needs.
    NoKeyFits(Vec<u32>),
    /// Standard output took no more. If that is a closed pipe, nothing has failed.
    Output(io::Error),
    /// What was shown, and not done.
    NeedsYes(&'static str),
    Interrupted,
}

impl Failure {
    /// Its exit code, and its name in JSON.
    fn class(&self) -> (u8, &'static str) {
        use ErrorKind::*;
        let is_in_file = |error: &io::Error| error.kind() == io::ErrorKind::NotADirectory;
        match self {
            Failure::Log(error) => match error.kind() {
                Damaged => (3, "damaged"),
                NotFound => (2, "not_found"),
                AlreadyExists => (2, "already_exists"),
                InvalidIndex | InvalidLsn | InvalidOptions | TooLarge => (2, "misuse"),
                Io if error.io_error().is_some_and(is_in_file) => (2, "misuse"),
                WrongKey => (2, "wrong_key"),
                Locked => (1, "locked"),
                Full => (1, "full"),
                Unsupported => (1, "unsupported"),
                Diverged => (1, "diverged"),
                _ => (1, "failed"),
            },
            Failure::Other(_) | Failure::Output(_) => (1, "failed"),
            Failure::Missed(_) => (1, "missed"),
            Failure::NoAnswer(_) => (1, "no_answer"),
            Failure::Misuse(_) => (2, "misuse"),
            Failure::NoKeyFits(_) => (2, "wrong_key"),
            Failure::NeedsYes(_) => (4, "needs_yes"),
            Failure::Interrupted => (130, "interrupted"),
        }
    }

    pub fn code(&self) -> u8 {
        self.class().0
    }

    /// For an error about an LSN that was typed. Elsewhere `Trimmed` means that a writer was faster.
    pub fn of_argument(error: pagewal::Error) -> Failure {
        match error.kind() {
            ErrorKind::Trimmed => Failure::Misuse(format!("{error}; without 0x an LSN is decimal")),
            _ => Failure::Log(error),
        }
    }

    pub fn is(&self, kind: ErrorKind) -> bool {
        matches!(self, Failure::Log(error) if error.kind() == kind)
    }

    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Failure::Output(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }

    pub fn json(&self) -> Value {
        let error = if let Failure::Log(error) | Failure::Missed(error) = self {
            Some(error)
        } else {
            None
        };
        json!({
            "kind": self.class().1,
            "message": self.to_string(),
            "file": error.and_then(|error| Some(error.path()?.to_string_lossy())),
            "offset": error.and_then(pagewal::Error::offset),
            "lsn": error.and_then(|error| Some(error.lsn()?.to_string())),
        })
    }
}

impl From<pagewal::Error> for Failure {
    fn from(error: pagewal::Error) -> Failure {
        Failure::Log(error)
    }
}

/// Any other I/O error gets a message of its own where it happens.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Output(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Log(error) if error.kind() == ErrorKind::WrongKey => {
                write!(f, "{error} (keys are given with --key-file)")
            }
            Failure::Log(error) => write!(f, "{error}"),
            Failure::NoKeyFits(ids) => {
                write!(f, "no key file holds a key of this log; the ids of those are {ids:?}")
            }
            Failure::Missed(error) => {
                let at = error.lsn().map(|lsn| format!(" at {lsn}")).unwrap_or_default();
                write!(
                    f,
                    "the log let go of the segment{at} before it was copied, so this archive ends there; \
                     go on in a new directory, and have the engine keep segments with a slot"
                )
            }
            Failure::Misuse(message) | Failure::NoAnswer(message) | Failure::Other(message) => {
                f.write_str(message)
            }
            Failure::Output(error) => write!(f, "cannot write the output: {error}"),
            Failure::NeedsYes(action) => write!(f, "nothing was changed; add --yes to {action}"),
            Failure::Interrupted => f.write_str("interrupted"),
        }
    }
}
