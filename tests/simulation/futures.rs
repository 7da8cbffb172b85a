//! The operations that do not block. A future is polled again only once it has been woken.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use pagewal::sim::SimDisk;
use pagewal::{Lsn, Wal};

use crate::intruder::poll_once;
use crate::model::{Checked, Placed, ensure};
use crate::operations::batch_of;
use crate::world::World;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub fn block_on<F: Future>(disk: &SimDisk, future: F) -> F::Output {
    let (woken, mut future) = (Arc::new(Woken(true.into())), pin!(future));
    let waker = Waker::from(woken.clone());
    for _ in 0..10_000 {
        if woken.0.swap(false, Relaxed)
            && let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker))
        {
            return output;
        }
        disk.advance(Duration::from_millis(1));
    }
    panic!("promise 6 broken: a future was never woken");
}

pub fn append_async(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (records, disk) = (world.records(), world.disk.clone());
    let mut batch = batch_of(&records);
    let call = || block_on(&disk, wal.append_async(&mut batch)).map(|at| Placed::of(&batch, at));
    world.append_by(wal, &records, call).map(drop)
}

/// The batch tells whether it was appended before the cancellation. If not, it never is.
pub fn cancel_an_append(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (records, time) = (world.records(), world.disk.time());
    let mut batch = batch_of(&records);
    {
        let mut future = pin!(wal.append_async(&mut batch));
        if poll_once(&mut future).is_pending() && world.rng.bool() {
            world.disk.advance(Duration::from_micros(100));
        }
    }
    ensure!(3, batch.len() == records.len(), "a cancelled batch was not given back");
    if let Some(lsn) = batch.lsns().next() {
        world.model.append(world.place(lsn, &records), &records, (Lsn::ZERO, time));
    }
    Ok(())
}

pub fn flush_async(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (lsn, end) = world.pick_target(wal);
    let flush = wal.flush_async(lsn);
    let result = if world.rng.bool() { flush.wait() } else { block_on(&world.disk, flush) };
    world.flushed(wal, result, end)
}

/// A reader that has caught up is woken by the next flush, or by its failure.
pub fn await_a_flush(world: &mut World<'_>, wal: &Wal) -> Checked {
    let (from, end) = (wal.durable_end(), wal.end_lsn());
    let Some(mut reader) = world.outcome(wal.read_from(from))?.filter(|_| from < end) else {
        return Ok(());
    };
    drop(wal.flush_async(end));
    let woken = if world.rng.bool() {
        reader.wait(Duration::from_secs(10))
    } else {
        block_on(&world.disk, reader.wait_async()).map(|()| true)
    };
    let Some(woken) = world.outcome(woken)? else { return Ok(()) };
    ensure!(6, woken, "a reader at {from} slept through a flush");
    world.read(wal, &mut reader, wal.durable_end(), 20)
}
