//! How a layer over the log keeps its own state in the log's order.
//!
//! Its gate is asked just before each try for a reservation, and gives a pass that may hold locks. The
//! pass is dropped before any wait for room, and used once the batch is in the ring.

use std::sync::Arc;

use crate::codec::{Batch, Codec};
use crate::error::Result;
use crate::flush::{Appended, Filler};
use crate::ring::Reservation;

/// An error refuses the batch.
pub type Gate = Arc<dyn Fn(&Batch) -> Result<Pass> + Send + Sync>;

type Sequel = Box<dyn FnOnce(&Batch, Appended)>;

pub struct Pass {
    /// How much prepared space the append has to leave.
    pub keep_free: u64,
    pub sequel: Option<Sequel>,
}

impl Pass {
    pub fn leaving(keep_free: u64) -> Pass {
        Pass { keep_free, sequel: None }
    }
}

pub struct Admitted<'a> {
    pub reservation: Reservation<'a>,
    pub pass: Pass,
}

impl Admitted<'_> {
    /// For a batch that `codec` has prepared.
    pub fn fill(self, filler: &Filler, codec: &Codec, batch: &mut Batch) -> Appended {
        let appended = filler.fill(self.reservation, codec.prepared(batch));
        batch.appended_at = Some(appended.lsn);
        if let Some(sequel) = self.pass.sequel {
            sequel(batch, appended);
        }
        appended
    }
}
