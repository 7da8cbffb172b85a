//! Stores lines as records, and gives them back byte for byte.
//!
//! ```text
//! lines append DIR < file
//! lines cat DIR
//! ```

use std::ffi::OsString;
use std::io::{self, BufRead, BufWriter, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use pagewal::{Options, Wal};

/// A longer line takes several records, which bounds memory whatever the input.
const LONGEST_RECORD: u64 = 16 << 20;

fn append(dir: &Path) -> io::Result<()> {
    let wal = Wal::open(dir)?;
    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    while input.by_ref().take(LONGEST_RECORD).read_until(b'\n', &mut line)? > 0 {
        wal.append(&line)?;
        line.clear();
    }
    Ok(wal.close()?)
}

fn cat(dir: &Path) -> io::Result<()> {
    let wal = Options::new().create(false).open(dir)?;
    let mut output = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut reader = wal.replay()?;
    while let Some(record) = reader.next_record()? {
        output.write_all(record.data())?;
    }
    output.flush()
}

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    let result = match &args[..] {
        [command, dir] if command == "append" => append(dir.as_ref()),
        [command, dir] if command == "cat" => cat(dir.as_ref()),
        _ => {
            eprintln!("usage: lines append DIR < file\n       lines cat DIR");
            return ExitCode::from(2);
        }
    };
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("lines: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
