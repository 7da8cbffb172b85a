//! Closing: flush, end the tasks, record a clean close, and unlock.

use std::sync::Arc;

use crate::append::Stamper;
use crate::custody::Custody;
use crate::error::Result;
use crate::flush::{Flusher, Writer};
use crate::format::control::LogState;
use crate::lsn::Lsn;
use crate::progress::{Fate, Progress};
use crate::retention::Retention;
use crate::runtime::{Baton, Join};
use crate::space::Remover;
use crate::store::{Source, Store};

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
    lifecycle: Baton<Lifecycle>,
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
        stamper: Option<Stamper>,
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
        let outcome = outcome.get_or_insert_with(|| self.shut_down(tasks)).clone();
        // First, since a waker may be calling this too.
        drop(lifecycle);
        self.progress.host.notifier.close();
        outcome
    }

    fn shut_down(&self, tasks: &mut Vec<Join>) -> Result<()> {
        self.progress.declare(Fate::Closing);
        self.stamper.iter().for_each(Stamper::finish);
        let flushed =
            self.flusher.flush_now(self.progress.head()).and_then(|()| self.flusher.settle());
        self.progress.declare(Fate::Stopping);
        tasks.drain(..).for_each(|join| join());
        let erased = self.remover.close();
        let recorded = flushed.and_then(|()| self.record_clean_close()).and(erased);
        self.progress.declare(Fate::Closed);
        self.writer.close();
        self.source.close_files();
        self.store.close();
        recorded
    }

    fn record_clean_close(&self) -> Result<()> {
        self.custody.check_all_files(Lsn::ZERO, usize::MAX)?;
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
