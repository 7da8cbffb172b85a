//! The options as the engine takes them, and their checks against a log and its device.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::codec::{Compression, KeyProvider};
use crate::error::{Error, ErrorKind, Result};
use crate::flush::CommitDelay;
use crate::format::features::Required;
use crate::format::segment::Layout;
use crate::lsn::Lsn;
use crate::runtime::Workers;
use crate::store::{self, DirectIo, Segments};
use crate::sync::SyncMethod;
use crate::vfs::{Blocks, Dir};

pub const DEFAULT_PAGE_SIZE: u64 = 8 << 10;

/// The options, once they have been checked.
#[derive(Clone, Debug)]
pub struct Settings {
    pub create: bool,
    pub page_size: Option<u64>,
    pub segment_size: u64,
    pub buffer_size: u64,
    pub sync_method: Arc<dyn SyncMethod>,
    pub direct_io: DirectIo,
    pub commit_delay: CommitDelay,
    pub flush_interval: Duration,
    pub max_size: u64,
    pub pad_flushes: bool,
    pub expect_at_least: Lsn,
    pub compression: Compression,
    pub keys: Option<Arc<dyn KeyProvider>>,
    pub encrypt_existing: bool,
    pub time_step: Option<Duration>,
    pub file_mode: Option<u32>,
    pub erase_freed: bool,
    pub reserve: u64,
    pub start_at: Lsn,
    pub stall_after: Duration,
    pub workers: Option<Workers>,
    pub mirror: Option<PathBuf>,
    pub mirror_timeout: Duration,
    pub promote: bool,
    pub layer: Layer,
}

/// What gives the records a meaning, and alone may append and checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct Layer {
    pub required: Required,
    /// With fewer files than this, it could not always make room.
    pub least_files: u64,
}

impl Layer {
    /// The caller.
    pub const NONE: Layer = Layer { required: Required::NONE, least_files: 2 };
}

impl Settings {
    pub(super) fn layout(&self, log_id: u64, physical_block: u64) -> Layout {
        let fitting =
            Some(physical_block).filter(|&size| self.pad_flushes && Layout::is_page_size(size));
        let page_size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE.max(fitting.unwrap_or(0)));
        Layout { log_id, page_size, segment_size: self.segment_size }
    }

    pub(super) fn check_creatable(&self, dir: &Dir) -> Result<()> {
        if !self.create || self.expect_at_least > Lsn::ZERO {
            return Err(store::no_log(dir));
        }
        self.max_files(&self.layout(0, 0)).map(drop)
    }

    pub(super) fn check_end(&self, dir: &Dir, end: Lsn) -> Result<()> {
        if end >= self.expect_at_least {
            return Ok(());
        }
        let problem = format!(
            "it ends at {end}, short of the position that it is expected to have; put back the \
             newer log, or start from an older snapshot"
        );
        Err(Error::damaged_with(problem).in_file(&dir.path).at(self.expect_at_least))
    }

    pub(super) fn max_files(&self, layout: &Layout) -> Result<u64> {
        let files = self.max_size / layout.file_size();
        let least = self.layer.least_files + self.reserve / layout.segment_size;
        if files >= least {
            return Ok(files);
        }
        let message = format!(
            "`max_size` is {} bytes; raise it to at least {} segment files, {} bytes{}",
            self.max_size,
            if least == 2 { "two".to_owned() } else { least.to_string() },
            least * layout.file_size(),
            if least > self.layer.least_files { ", or lower `reserve`" } else { "" }
        );
        Err(Error::new(ErrorKind::InvalidOptions, message))
    }

    /// Checks these settings against a log's own sizes and its device. Gives its files, its pad
    /// unit and its most files.
    pub(super) fn fit(
        &self,
        dir: &Dir,
        layout: &Layout,
        blocks: Blocks,
    ) -> Result<(Arc<Segments>, u64, u64)> {
        let segments = Segments::new(dir, *layout, self.direct_io, blocks)?;
        let largest = if blocks.has_large_block { layout.page_size } else { u64::MAX };
        let unit = blocks.physical.min(largest).max(segments.block);
        let pad_unit = if self.pad_flushes { unit } else { 1 };
        let obstacle = if !pad_unit.is_power_of_two() || pad_unit > layout.page_size {
            Some(format!("a page size of at least the device's block, {pad_unit} bytes"))
        } else if self.pad_flushes && !blocks.direct_reads_device {
            Some("a file system that can read past the page cache".to_owned())
        } else {
            None
        };
        if let Some(obstacle) = obstacle {
            let message = format!("`pad_flushes` needs {obstacle}; turn it off");
            return Err(Error::new(ErrorKind::Unsupported, message).in_file(&dir.path));
        }
        Ok((Arc::new(segments), pad_unit, self.max_files(layout)?))
    }
}
