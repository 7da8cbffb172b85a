//! Batches that are too large for a future to copy without blocking. The background task appends
//! them on its behalf, in their turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;

use super::admission::{Admission, Waiter, Want};
use super::gate::Gate;
use crate::codec::{Batch, Codec};
use crate::error::Result;
use crate::flush::{Appended, Filler};
use crate::progress::Progress;
use crate::runtime::{Alarm, Event, Waiters};

pub struct Handovers {
    progress: Arc<Progress>,
    admission: Arc<Admission>,
    codec: Codec,
    filler: Filler,
    batches: Mutex<Batches>,
    /// The futures, by their number in the line.
    waiters: Arc<Waiters>,
    /// That of the background task.
    bell: Arc<Event>,
}

/// By their number in the line.
#[derive(Default)]
struct Batches {
    queued: BTreeMap<u64, (Batch, Waiter, Option<Gate>)>,
    /// The one that is being appended, unless its future has been dropped.
    copying: Option<u64>,
    done: BTreeMap<u64, (Batch, Result<Appended>)>,
}

/// Dropping it gives the batch back, and cancels the append if that has not been reserved.
struct Receipt<'a> {
    handovers: &'a Handovers,
    number: u64,
    batch: &'a mut Batch,
}

impl Handovers {
    pub fn new(
        progress: &Arc<Progress>,
        (codec, admission, filler): (&Codec, &Arc<Admission>, &Filler),
        bell: &Arc<Event>,
    ) -> Handovers {
        Handovers {
            progress: progress.clone(),
            admission: admission.clone(),
            codec: codec.clone(),
            filler: filler.clone(),
            batches: Mutex::default(),
            waiters: progress.new_queue(),
            bell: bell.clone(),
        }
    }

    /// For a batch that has been prepared, and takes `size` bytes.
    pub async fn append(
        &self,
        batch: &mut Batch,
        size: u64,
        gate: Option<&Gate>,
    ) -> Result<Appended> {
        let waiter = self.admission.join(Want::Bytes(size), false);
        let number = waiter.turn.number;
        self.batches.lock().queued.insert(number, (std::mem::take(batch), waiter, gate.cloned()));
        let (_receipt, mut place) = (Receipt { handovers: self, number, batch }, None);
        self.bell.notify();
        std::future::poll_fn(|cx| {
            self.progress.host.process.check()?;
            self.waiters.poll(&mut place, (number, cx.waker()), || self.outcome(number))
        })
        .await
    }

    fn outcome(&self, number: u64) -> Option<Result<Appended>> {
        let batches = self.batches.lock();
        if batches.queued.contains_key(&number) {
            // Nobody empties the queue of a log that has stopped.
            return self.progress.check_accepting().err().map(Err);
        }
        batches.done.get(&number).map(|(_, result)| result.clone())
    }

    /// The background task's share: appends the first batch if it is admitted, and tells whether it
    /// has dealt with one.
    pub fn append_next(&self) -> bool {
        // Reserved under the lock. Otherwise:
        //   task:   takes the batch from the queue
        //   caller: drops the future, and appends another batch
        //   task:   reserves, and so puts the earlier batch after the later one
        let mut batches = self.batches.lock();
        let Some(mut first) = batches.queued.first_entry() else { return false };
        let alarm = Alarm::Bell(self.bell.clone());
        let (batch, waiter, gate) = first.get_mut();
        let enter = || self.admission.pass_for(batch, gate.as_ref());
        let Poll::Ready(admitted) = self.admission.poll(waiter, &alarm, &enter) else {
            return false;
        };
        let (number, (mut batch, waiter, _)) = first.remove_entry();
        batches.copying = Some(number);
        drop(batches);

        self.admission.leave(&waiter);
        let result = admitted.map(|admitted| admitted.fill(&self.filler, &self.codec, &mut batch));
        let mut batches = self.batches.lock();
        if batches.copying.take().is_some() {
            batches.done.insert(number, (batch, result));
        }
        drop(batches);
        self.waiters.wake(number);
        true
    }
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        let Handovers { progress, admission, batches, bell, .. } = self.handovers;
        // A forked child may find the locks held for ever.
        if !progress.host.process.is_current() {
            return;
        }
        let mut batches = batches.lock();
        batches.copying.take_if(|number| *number == self.number);
        let (queued, done) =
            (batches.queued.remove(&self.number), batches.done.remove(&self.number));
        drop(batches);
        if let Some((batch, waiter, _)) = queued {
            *self.batch = batch;
            admission.leave(&waiter);
            // Only the first in the queue has an alarm set.
            bell.notify();
        } else if let Some((batch, _)) = done {
            *self.batch = batch;
        }
    }
}
