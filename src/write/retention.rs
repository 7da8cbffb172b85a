//! What the log keeps, and reading from it. A stored position is always a verified batch boundary
//! at or below the mark, so replay can trust it.

use super::Log;
use crate::error::{Error, Result};
use crate::lsn::Lsn;
use crate::read::{Reader, Scanner};

impl Log {
    pub fn checkpoint(&self, lsn: Lsn) -> Result<()> {
        self.check_accepting()?;
        let secured = self.secure("checkpoint", lsn);
        // Tested afterwards, because another checkpoint may overtake this one.
        if lsn < self.control().checkpoint {
            return Ok(());
        }
        secured?;
        self.update_control(|control| {
            control.checkpoint = control.checkpoint.max(lsn);
            Ok(())
        })?;
        self.keeper_bell.notify();
        Ok(())
    }

    /// Checks that `lsn` is a batch boundary, and puts the log behind a barrier up to there.
    fn secure(&self, action: &str, lsn: Lsn) -> Result<()> {
        self.check_retained(lsn)?;
        let target = self.target(action, lsn)?;
        self.flush_now(target)?;
        let end = self.watch.end.get();
        if lsn < end {
            self.while_retained(lsn, self.scanner(lsn).expect_batch_start(end))?;
        }
        self.raise_barrier()
    }

    fn scanner(&self, position: Lsn) -> Scanner {
        Scanner::new(self.segments.clone(), self.epoch, position)
    }

    fn check_retained(&self, lsn: Lsn) -> Result<()> {
        self.watch.check_open()?;
        let first = self.control().first();
        if lsn < first { Err(Error::trimmed(lsn, Some(first))) } else { Ok(()) }
    }

    /// A failed read at `lsn` is that position's own fault only if the log still keeps it.
    fn while_retained<T>(&self, lsn: Lsn, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.check_retained(lsn).err().unwrap_or(error))
    }

    pub fn replay(&self) -> Result<Reader> {
        self.watch.check_open()?;
        Ok(Reader::new(self.scanner(self.control().checkpoint), self.watch.clone(), false))
    }

    pub fn read_from(&self, lsn: Lsn) -> Result<Reader> {
        self.check_retained(lsn)?;
        let mut scanner = self.scanner(lsn);
        let target = self.target("read", lsn)?;
        let known = target == lsn || lsn == self.watch.end.get() || self.control().names(lsn);
        if !known {
            self.write_out(target)?;
            self.while_retained(lsn, scanner.peek_claimed(self.written.get()))?;
        }
        Ok(Reader::new(scanner, self.watch.clone(), true))
    }
}
