//! Finds record headers in files that may be damaged anywhere. A header that it gives has passed its
//! own checksum and nothing else: it may be of any epoch, and its payload may be bad.

use std::ops::Range;
use std::sync::Arc;

use super::window::Window;
use crate::error::Result;
use crate::format::record::{HEADER_BYTES, HEADER_SIZE, Header, HeaderFormat};
use crate::lsn::Lsn;
use crate::store::Source;

pub struct Traces {
    window: Window,
    format: HeaderFormat,
}

impl Traces {
    /// `source` is read for salvage, so it has bytes at every position.
    pub fn new(source: &Arc<Source>) -> Traces {
        let format = HeaderFormat::new(source.files.layout.log_id);
        Traces { window: Window::new(source.clone()), format }
    }

    pub fn at(&mut self, lsn: Lsn) -> Result<Option<Header>> {
        self.first(lsn..lsn.plus(1), |_| true)
    }

    /// The first header that starts in `range` and `is_wanted`.
    pub fn first(
        &mut self,
        range: Range<Lsn>,
        mut is_wanted: impl FnMut(&Header) -> bool,
    ) -> Result<Option<Header>> {
        let (format, mut from) = (self.format, range.start);
        let end = range.end.min(Lsn::LIMIT.minus(HEADER_BYTES));
        while from < end {
            let bytes = self.window.get(from, from.plus(HEADER_BYTES), Lsn::LIMIT)?;
            let starts = ((bytes.len() - HEADER_SIZE + 1) as u64).min(end.since(from));
            let found = (0..starts)
                .zip(bytes.windows(HEADER_SIZE))
                .filter(|(_, bytes)| could_be_header(bytes))
                .filter_map(|(at, bytes)| format.decode(from.plus(at), bytes.first_chunk()?).ok())
                .find(&mut is_wanted);
            if found.is_some() {
                return Ok(found);
            }
            from = from.plus(starts);
        }
        Ok(None)
    }
}

/// Every known tag has a small kind in its first byte, and nothing in its last.
#[inline]
fn could_be_header(bytes: &[u8]) -> bool {
    (bytes[7] == 0) & (1..16).contains(&bytes[4])
}
