//! Closing: flush, end the tasks, record a clean close, and unlock. Or else cut the log, and keep the lock.

use std::sync::Arc;

use super::monitor::Monitor;
use crate::append::Stamper;
use crate::custody::Custody;
use crate::error::Result;
use crate::flush::{Flusher, Writer};
use crate::format::control::LogState;
use crate::lsn::Lsn;
use crate::progress::{Fate, Progress};
use crate::recovery::pull_back;
use crate::retention::Retention;
use crate::runtime::{Baton, Join, Proxy};
use crate::space::Remover;
use crate::store::{Lock, Source, Store};

pub struct Closer {
    progress: Arc<Progress>,
    flusher: Arc<Flusher>,
    writer: Arc<Writer>,
    retention: Arc<Retention>,
    custody: Arc<Custody>,
    remover: Remover,
    store: Arc<Store>,
    source: Arc<Source>,
    stamper: Option<Stamper>,
    proxies: Proxies,
    monitor: Arc<Monitor>,
    lifecycle: Baton<Lifecycle>,
}

/// One for each kind of blocking call, so that none waits behind a slower kind.
#[derive(Clone)]
pub struct Proxies {
    pub writes: Arc<Proxy>,
    pub checkpoints: Arc<Proxy>,
    pub reads: Arc<Proxy>,
}

impl Proxies {
    pub fn new(make: impl Fn() -> Proxy) -> Proxies {
        Proxies { writes: make().into(), checkpoints: make().into(), reads: make().into() }
    }
}

#[derive(Default)]
struct Lifecycle {
    tasks: Vec<Join>,
    /// That of the first close.
    outcome: Option<Result<()>>,
}

impl Closer {
    pub fn new(
        (progress, flusher, writer): (&Arc<Progress>, &Arc<Flusher>, &Arc<Writer>),
        (retention, custody, remover): (&Arc<Retention>, &Arc<Custody>, Remover),
        (store, source): (&Arc<Store>, &Arc<Source>),
        (stamper, proxies, monitor): (Option<Stamper>, Proxies, Arc<Monitor>),
    ) -> Closer {
        Closer {
            progress: progress.clone(),
            flusher: flusher.clone(),
            writer: writer.clone(),
            retention: retention.clone(),
            custody: custody.clone(),
            remover,
            store: store.clone(),
            source: source.clone(),
            stamper,
            proxies,
            monitor,
            lifecycle: Baton::new(&progress.host, Lifecycle::default()),
        }
    }

    pub fn add_task(&self, join: Join) {
        self.lifecycle.take().tasks.push(join);
    }

    /// Whatever fails, the log is closed and unlocked afterwards.
    pub fn close(&self) -> Result<()> {
        let mut lifecycle = self.lifecycle.take();
        let Lifecycle { tasks, outcome } = &mut *lifecycle;
        let shut_down = || self.shut_down(tasks, || self.record_clean_close());
        let outcome = outcome.get_or_insert_with(shut_down).clone();
        // First, since a waker may be calling this too.
        drop(lifecycle);
        self.progress.host.notifier.close();
        outcome
    }

    /// Closes the log, ends it at `end` in a new history, and gives its lock. `end` is a batch boundary
    /// that the caller holds.
    pub fn cut(&self, end: Lsn) -> Result<Lock> {
        let mut lifecycle = self.lifecycle.take();
        self.progress.check_accepting()?;
        self.progress.cut_at(end);
        let history = self.progress.host.scheduler.random().into();
        let cut = || self.store.hand_over(|control| pull_back(control, end, history));
        let lock = self.shut_down(&mut lifecycle.tasks, cut);
        lifecycle.outcome = Some(lock.as_ref().map(drop).map_err(Clone::clone));
        drop(lifecycle);
        self.progress.host.notifier.close();
        lock
    }

    /// Even a tail that is to be cut is flushed, so that no append or flush has anything left to write.
    fn shut_down<T>(&self, tasks: &mut Vec<Join>, record: impl FnOnce() -> Result<T>) -> Result<T> {
        self.progress.declare(Fate::Closing);
        self.stamper.iter().for_each(Stamper::finish);
        let flushed =
            self.flusher.flush_now(self.progress.head()).and_then(|()| self.flusher.settle());
        self.progress.declare(Fate::Stopping);
        tasks.drain(..).for_each(|join| join());
        let erased = self.remover.close();
        let checked = flushed.and_then(|()| self.custody.check_all_files(Lsn::ZERO, usize::MAX));
        let recorded = checked.and_then(|()| record()).and_then(|done| erased.map(|()| done));
        self.progress.declare(Fate::Closed);
        self.writer.close();
        let Proxies { writes, checkpoints, reads } = &self.proxies;
        [writes, checkpoints, reads].iter().for_each(|proxy| proxy.close());
        self.source.close_files();
        self.store.close();
        self.monitor.close();
        recorded
    }

    fn record_clean_close(&self) -> Result<()> {
        self.retention.update(|control| {
            control.state = LogState::Closed;
            Ok(())
        })
    }

    /// For a forked child, in place of closing.
    pub fn abandon(&self) {
        self.store.abandon();
    }
}
