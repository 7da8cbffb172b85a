//! Opening a database's log, and making sure that it is that database's.
//!
//! The object `pagewal` beside the manifest names the log: its history, and its first LSN. It is checked
//! before SlateDB sees anything, since opening a database fences its running writer.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use futures::TryStreamExt;
use pagewal::Options;
use slatedb::admin::Admin;
use slatedb::config::GarbageCollectorOptions;
use slatedb::object_store::path::Path;
use slatedb::object_store::{self, ObjectStore, ObjectStoreExt, PutMode};
use slatedb::{Db, DbBuilder, GarbageCollectorBuilder};

use crate::log::Log;

const NOT_ITS_LOG: &str = "the database's latest writes are in another log, on another disk or in the \
                           object store; open it with that one, or use `take_over`, which gives them up";

/// Where and how a database keeps its write-ahead log.
#[derive(Clone, Debug)]
pub struct LocalLog {
    dir: PathBuf,
    options: Options,
    collector: GarbageCollectorOptions,
    takes_over: bool,
}

/// What the object `pagewal` says.
struct Owner {
    history: u64,
    start: u64,
}

impl LocalLog {
    /// A log in `dir`, with the default options of pagewal and of SlateDB's garbage collector.
    pub fn new(dir: impl Into<PathBuf>) -> LocalLog {
        let (options, collector) = Default::default();
        LocalLog { dir: dir.into(), options, collector, takes_over: false }
    }

    /// The options of the log, such as a key or a mirror. `create` and `start_at` are set for you.
    #[must_use]
    pub fn options(self, options: Options) -> LocalLog {
        LocalLog { options, ..self }
    }

    /// The options of SlateDB's garbage collector, in place of those in its `Settings`. Its `wal_options`
    /// say how often the log is checkpointed.
    #[must_use]
    pub fn collector(self, collector: GarbageCollectorOptions) -> LocalLog {
        LocalLog { collector, ..self }
    }

    /// Lets a new log replace the database's last one. **Writes that only that one holds are lost.** After
    /// a clean `Db::close` there are none. Off by default.
    #[must_use]
    pub fn take_over(self, takes_over: bool) -> LocalLog {
        LocalLog { takes_over, ..self }
    }

    /// Opens the log, and gives [`Db::builder`] with it as the write-ahead log and under the collector.
    ///
    /// # Errors
    /// The database is untouched after these, and a writer that is running goes on.
    /// - [`InvalidInput`](ErrorKind::InvalidInput) unless the log is this database's, or both are new, or it
    ///   is new and [takes over](Self::take_over). Also for a sync method that is not durable.
    /// - Those of the object store, and of [`Options::open`], converted: also if the log is open already.
    pub async fn builder(
        self,
        path: impl Into<Path>,
        store: Arc<dyn ObjectStore>,
    ) -> io::Result<DbBuilder<Path>> {
        let path = path.into();
        let log = self.open(&path, &store).await?;
        let collector = GarbageCollectorBuilder::new(path.clone(), store.clone())
            .with_options(self.collector)
            .with_wal_gc(Arc::new(log.clone()));
        Ok(Db::builder(path, store).with_wal_writer(Box::new(log)).with_gc_builder(collector))
    }

    async fn open(&self, path: &Path, store: &Arc<dyn ObjectStore>) -> io::Result<Log> {
        let owner = Owner::read(path, store).await?;
        let manifest =
            Admin::builder(path.clone(), store.clone()).build().read_manifest(None).await;
        let manifest = manifest.map_err(io::Error::other)?;
        let last_file = last_own_file(path, store).await?;
        // Ids go on rising, whichever log gave the last.
        let start = manifest.as_ref().map_or(0, |it| it.next_wal_sst_id()).max(last_file);
        let may_begin = self.takes_over || owner.is_none() && manifest.is_none();

        let (options, dir) = (self.options.clone().create(may_begin), self.dir.clone());
        let log =
            match tokio::task::spawn_blocking(move || options.start_at(start.into()).open(dir))
                .await?
            {
                Err(error) if error.kind() == pagewal::ErrorKind::NotFound && !may_begin => {
                    return Err(self.refusal(NOT_ITS_LOG));
                }
                opened => Log(Arc::new(opened?)),
            };
        let (history, end) = (u64::from(log.0.history()), u64::from(log.0.end_lsn()));
        if !log.0.io_mode().guarantee.is_durable() {
            return Err(self.refusal("its sync method is not durable"));
        }
        match owner.filter(|owner| owner.history == history) {
            Some(owner) if last_file <= owner.start => return Ok(log),
            Some(_) => {
                return Err(self.refusal(
                    "the database has since been opened with SlateDB's own log; use `take_over` with a new directory",
                ));
            }
            None if !may_begin => return Err(self.refusal(NOT_ITS_LOG)),
            None if !log.is_new() || end < start => {
                return Err(
                    self.refusal("it has been used before; give the database a new directory")
                );
            }
            None => {}
        }
        let mode = if self.takes_over { PutMode::Overwrite } else { PutMode::Create };
        store
            .put_opts(&Owner::place(path), format!("{history} {end}\n").into(), mode.into())
            .await?;
        Ok(log)
    }

    fn refusal(&self, cause: &str) -> io::Error {
        io::Error::new(
            ErrorKind::InvalidInput,
            format!("cannot use the log in {:?}: {cause}", self.dir),
        )
    }
}

impl Owner {
    fn place(path: &Path) -> Path {
        path.clone().join("pagewal")
    }

    async fn read(path: &Path, store: &Arc<dyn ObjectStore>) -> io::Result<Option<Owner>> {
        let place = Owner::place(path);
        let bytes = match store.get(&place).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found?.bytes().await?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let numbers = Vec::from_iter(text.split_whitespace().map(str::parse));
        let [Ok(history), Ok(start)] = numbers[..] else {
            let message = format!(
                "the object {:?} is damaged; delete it, and use `take_over`",
                place.as_ref()
            );
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        };
        Ok(Some(Owner { history, start }))
    }
}

/// The highest id among the files of SlateDB's own log, which writes one at each open.
async fn last_own_file(path: &Path, store: &Arc<dyn ObjectStore>) -> io::Result<u64> {
    let highest = async |highest: u64, file: object_store::ObjectMeta| {
        let id = file.location.filename().and_then(|name| name.strip_suffix(".sst")?.parse().ok());
        Ok(highest.max(id.unwrap_or(0)))
    };
    Ok(store.list(Some(&path.clone().join("wal"))).try_fold(0, highest).await?)
}
