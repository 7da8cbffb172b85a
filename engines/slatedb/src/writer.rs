//! Appending SlateDB's writes, and telling it when they are durable. Each starts its flush at once.

use std::sync::Arc;

use async_trait::async_trait;
use pagewal::{Batch, Flush, Lsn, Wal};
use parking_lot::Mutex;
use slatedb::RowEntry;
use slatedb::wal::{
    WalError, WalEvent, WalFlushResult, WalObserver, WalStatus, WalStatusListener, WalWriter,
};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use crate::{for_slatedb, row, unblock};

/// A write that is not yet known to be durable.
struct Pending {
    flush: Flush,
    end: Lsn,
    seq: u64,
}

#[derive(Clone)]
struct Observer {
    status: watch::Sender<WalStatus>,
    listeners: Arc<Mutex<Vec<WalStatusListener>>>,
}

pub struct Writer {
    wal: Arc<Wal>,
    observer: Observer,
    /// To the task that announces flushes. Both go when it closes.
    announcer: Option<(mpsc::UnboundedSender<Pending>, JoinHandle<()>)>,
    end: Lsn,
    batch: Batch,
    encoded: Vec<u8>,
}

impl Writer {
    pub fn start(wal: Arc<Wal>) -> Writer {
        let end = wal.end_lsn();
        // Writes wait in the log's ring, which has a fixed size and holds appends back by itself.
        let status = WalStatus {
            closed_reason: None,
            estimated_bytes: 0,
            last_flushed_wal_id: end.into(),
            last_flushed_seq: None,
            buffered_wal_entries_count: 0,
        };
        let observer = Observer { status: watch::Sender::new(status), listeners: Arc::default() };
        let (pending, queue) = mpsc::unbounded_channel();
        let announcer = Some((pending, tokio::spawn(observer.clone().announce(queue))));
        Writer { wal, observer, announcer, end, batch: Batch::new(), encoded: Vec::new() }
    }
}

impl Observer {
    /// Of the writes that have come meanwhile only the last is awaited, since its flush covers the rest.
    async fn announce(self, mut queue: mpsc::UnboundedReceiver<Pending>) {
        let mut writes = Vec::new();
        while queue.recv_many(&mut writes, usize::MAX).await > 0 {
            let Some(Pending { flush, end, seq }) = writes.drain(..).next_back() else { break };
            if let Err(error) = flush.await {
                return self.close(for_slatedb(error));
            }
            self.tell(WalEvent::WalFlushed, |status| {
                (status.last_flushed_wal_id, status.last_flushed_seq) = (end.into(), Some(seq));
            });
        }
    }

    fn close(&self, reason: WalError) {
        if self.status().is_ok() {
            self.tell(WalEvent::WalClosed, |status| status.closed_reason = Some(reason));
        }
    }

    /// Listeners hear it before any flush completes, so that the durable sequence number is not behind.
    fn tell(&self, event: fn(WalStatus) -> WalEvent, change: impl FnOnce(&mut WalStatus)) {
        let listeners = self.listeners.lock();
        self.status.send_modify(change);
        let status = self.status.borrow().clone();
        listeners.iter().for_each(|listener| listener(event(status.clone())));
    }
}

impl WalObserver for Observer {
    fn status(&self) -> Result<WalStatus, WalStatus> {
        let status = self.status.borrow().clone();
        if status.closed_reason.is_none() { Ok(status) } else { Err(status) }
    }

    fn subscribe(&self, listener: WalStatusListener) -> Result<(), WalError> {
        self.listeners.lock().push(listener);
        Ok(())
    }
}

#[async_trait]
impl WalWriter for Writer {
    async fn append(&mut self, rows: &[RowEntry]) -> Result<(), WalError> {
        let (pending, _) = self.announcer.as_ref().ok_or(WalError::Closed)?;
        let Some(seq) = rows.last().map(|row| row.seq) else { return Ok(()) };
        self.batch.clear();
        for row in rows {
            row::encode(row, &mut self.encoded)?;
            self.batch.push(&self.encoded);
        }
        let appended = self.wal.append_async(&mut self.batch).await.map_err(for_slatedb)?;
        self.end = appended.end;
        // If the task has ended, the status says why.
        let _ =
            pending.send(Pending { flush: self.wal.flush_async(appended.lsn), end: self.end, seq });
        Ok(self.status().map(drop)?)
    }

    /// It waits here, so that a memtable that is frozen next counts all its writes as flushed. The manifest
    /// then refers to nothing in the log, which SlateDB's own could not go on from.
    async fn flush(&mut self) -> Result<WalFlushResult, WalError> {
        let (wal_id, mut changes) = (self.end.into(), self.observer.status.subscribe());
        let is_over =
            |now: &WalStatus| now.last_flushed_wal_id >= wal_id || now.closed_reason.is_some();
        changes.wait_for(is_over).await.or(Err(WalError::Closed))?;
        // Until the listeners have heard of it.
        drop(self.observer.listeners.lock());
        self.status()?;
        Ok(WalFlushResult { wal_id, completion: Box::pin(std::future::ready(Ok(()))) })
    }

    fn observer(&self) -> Box<dyn WalObserver> {
        Box::new(self.observer.clone())
    }

    fn status(&self) -> Result<WalStatus, WalStatus> {
        self.observer.status()
    }

    async fn close(&mut self) -> Result<(), WalError> {
        if let Some((pending, task)) = self.announcer.take() {
            drop(pending);
            task.await.map_err(|error| WalError::InternalError(Arc::new(error)))?;
        }
        let wal = self.wal.clone();
        let closed = unblock(move || wal.close()).await?.map_err(for_slatedb);
        self.observer.close(closed.clone().err().unwrap_or(WalError::Closed));
        closed
    }
}
