//! Opening a database's log, and making sure that it is that database's.
//!
//! The object `pagewal` beside the manifest names the log: its history, and the last file that SlateDB's own log
//! had by then. It is checked before SlateDB sees anything, since opening a database fences its running writer.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use futures::TryStreamExt;
use pagewal::Options;
use slatedb::admin::Admin;
use slatedb::config::GarbageCollectorOptions;
use slatedb::object_store::path::Path;
use slatedb::object_store::{self, ObjectStore, ObjectStoreExt, PutMode};
use slatedb::{Db, DbBuilder, GarbageCollectorBuilder, VersionedManifest};
use tokio::task::spawn_blocking;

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

/// What the object store holds of a database.
struct Found {
    owner: Option<Owner>,
    manifest: Option<VersionedManifest>,
    last_own_file: u64,
}

/// What the object `pagewal` says.
struct Owner {
    history: String,
    last_own_file: u64,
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
    /// a clean `Db::close` there are none. Its writer must have stopped. Off by default.
    ///
    /// The database's own log takes it too, once a promotion, a repair or a restore from a backup has changed its
    /// history. The writes that it still has are then kept.
    #[must_use]
    pub fn take_over(self, takes_over: bool) -> LocalLog {
        LocalLog { takes_over, ..self }
    }

    /// Opens the log, and gives [`Db::builder`] with it as the write-ahead log and under the collector.
    ///
    /// # Errors
    /// The database is untouched after these, and a writer that is running goes on.
    /// - [`InvalidInput`](ErrorKind::InvalidInput) unless the log is this database's, or both are new, or it
    ///   is new and [takes over](Self::take_over). Also if the two do not fit, and for a sync
    ///   method that is not durable.
    /// - Those of the object store, and of [`Options::open`], converted: also if the log is open already.
    pub async fn builder(
        self,
        path: impl Into<Path>,
        store: Arc<dyn ObjectStore>,
    ) -> io::Result<DbBuilder<Path>> {
        let path = path.into();
        let log = self.open(&path, &store).await?;
        let collector = GarbageCollectorBuilder::new(path.clone(), store.clone())
            // The files of SlateDB's own log stay, since the highest shows whether it has been used since.
            .with_options(GarbageCollectorOptions { wal_fence_options: None, ..self.collector })
            .with_wal_gc(Arc::new(log.clone()));
        Ok(Db::builder(path, store).with_wal_writer(Box::new(log)).with_gc_builder(collector))
    }

    async fn open(&self, path: &Path, store: &Arc<dyn ObjectStore>) -> io::Result<Log> {
        let found = Found::at(path, store).await?;
        let may_begin = self.takes_over || found.owner.is_none() && found.manifest.is_none();
        let options = self.options.clone().create(may_begin).start_at(found.next_id().into());
        let dir = self.dir.clone();
        let log = match spawn_blocking(move || options.open(dir)).await? {
            Err(error) if error.kind() == pagewal::ErrorKind::NotFound && !may_begin => {
                return Err(self.refusal(NOT_ITS_LOG));
            }
            opened => Log(Arc::new(opened?)),
        };
        let claim = async {
            if !found.is_owned_by(&log, may_begin).map_err(|cause| self.refusal(&cause))? {
                let text = format!("{} {}\n", log.0.history(), found.last_own_file);
                let mode = if self.takes_over { PutMode::Overwrite } else { PutMode::Create };
                store.put_opts(&Owner::place(path), text.into(), mode.into()).await?;
            }
            Ok(log.mark_owned().await?)
        };
        match claim.await {
            Ok(()) => Ok(log),
            Err(error) => spawn_blocking(move || drop(log)).await.map(|()| Err(error))?,
        }
    }

    fn refusal(&self, cause: &str) -> io::Error {
        io::Error::new(
            ErrorKind::InvalidInput,
            format!("cannot use the log in {:?}: {cause}", self.dir),
        )
    }
}

impl Found {
    async fn at(path: &Path, store: &Arc<dyn ObjectStore>) -> io::Result<Found> {
        let admin = Admin::builder(path.clone(), store.clone()).build();
        Ok(Found {
            owner: Owner::read(path, store).await?,
            manifest: admin.read_manifest(None).await.map_err(io::Error::other)?,
            last_own_file: last_own_file(path, store).await?,
        })
    }

    /// Ids go on rising, whichever log gave the last.
    fn next_id(&self) -> u64 {
        self.manifest.as_ref().map_or(0, |it| it.next_wal_sst_id()).max(self.last_own_file)
    }

    /// Whether `log` is the database's already, or else why it may not become that.
    fn is_owned_by(&self, log: &Log, may_begin: bool) -> Result<bool, String> {
        let history = log.0.history().to_string();
        let is_known =
            |owner: &&Owner| owner.history == history || log.was_known_by(&owner.history);
        let cause = match self.owner.as_ref().filter(is_known) {
            _ if !log.0.io_mode().guarantee.is_durable() => "its sync method is not durable",
            Some(owner) if self.last_own_file > owner.last_own_file => {
                "the database has since been opened with SlateDB's own log; use `take_over` with a new directory"
            }
            Some(owner) => {
                self.manifest.as_ref().map(|manifest| log.start_of_replay(manifest)).transpose()?;
                if owner.history == history || may_begin {
                    return Ok(owner.history == history);
                }
                "it has been promoted, repaired or restored, and may lack the latest writes; use `take_over` \
                 with this directory, which keeps those that it has"
            }
            None if !may_begin => NOT_ITS_LOG,
            None if log.is_new() && log.0.end_lsn() >= self.next_id().into() => return Ok(false),
            None if self.owner.is_some() && log.0.last_checkpoint().note.is_empty() => {
                "it has been used before, and has no note that says by whom, as after a restore from an archive; \
                 if it is this database's and the tables are whole, write its history, as `pagewal info` shows it, \
                 in place of the first word of the object `pagewal`"
            }
            None => "it has been used before; give the database a new directory",
        };
        Err(cause.to_owned())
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
        let owner = text.trim().split_once(' ').and_then(|(history, last)| {
            Some(Owner { history: history.to_owned(), last_own_file: last.trim().parse().ok()? })
        });
        let message = format!(
            "the object {:?} is damaged; write into it the log's history as `pagewal info` shows it, a space, \
             and the highest number among the files in `wal`, or 0",
            place.as_ref()
        );
        owner.map(Some).ok_or(io::Error::new(ErrorKind::InvalidData, message))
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
