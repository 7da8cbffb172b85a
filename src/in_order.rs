//! Puts what concurrent commits return back into the log's order.

use std::collections::BTreeMap;

use crate::flush::Appended;
use crate::lsn::Lsn;

/// Holds items until those of all earlier appends have been taken, so that an engine applies them in the
/// order that replay will see.
///
/// Every append must pass through it, or it stops at the one that did not.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let wal = pagewal::Wal::open(&dir)?;
/// let mut order = pagewal::InOrder::new(wal.end_lsn());
/// let (first, second) = (wal.commit(b"first")?, wal.commit(b"second")?);
///
/// order.push(second, "second");
/// assert_eq!(order.pop(), None);
/// order.push(first, "first");
/// assert_eq!([order.pop(), order.pop()], [Some("first"), Some("second")]);
/// wal.checkpoint(order.end())?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct InOrder<T> {
    end: Lsn,
    /// By what each follows, its end, and the order of pushing, since empty batches share the first two.
    waiting: BTreeMap<(Lsn, Lsn, u64), T>,
    pushed: u64,
}

impl<T> InOrder<T> {
    /// One for the appends after `end`: the log's [`end_lsn`](crate::Wal::end_lsn) before any of them.
    pub fn new(end: Lsn) -> InOrder<T> {
        InOrder { end, waiting: BTreeMap::new(), pushed: 0 }
    }

    /// Adds the item of an append. That of an empty batch holds up no other.
    pub fn push(&mut self, at: Appended, item: T) {
        let end = if at.lsn == at.end { Lsn::ZERO } else { at.end };
        self.pushed += 1;
        self.waiting.insert((at.follows, end, self.pushed), item);
    }

    /// Takes the next item in the log's order, if it has been pushed.
    pub fn pop(&mut self) -> Option<T> {
        let next = self.waiting.first_entry().filter(|next| next.key().0 <= self.end)?;
        self.end = self.end.max(next.key().1);
        Some(next.remove())
    }

    /// The items of all appends below this batch boundary have been taken, and no others. Checkpoint here.
    pub fn end(&self) -> Lsn {
        self.end
    }

    /// How many items it holds.
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
