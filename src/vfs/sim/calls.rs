//! The simulated disk as a file system: each call, and what each fault does to it.

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::inode::{PAGE, SECTOR};
use super::tree::{Node, SharedInode, normal};
use super::{Call, Fault, Machine, Op, SimDisk};
use crate::runtime::Threads;
use crate::vfs::{Blocks, File, Identity, OpenMode, PLATFORM, Runtime, SyncKind, Vfs};

const CALL_TIME: Duration = Duration::from_micros(100);

/// Files live in memory, so the simulated file system has a largest one.
const MAX_FILE_SIZE: u64 = (1 << 31) - 1;

fn down() -> io::Error {
    io::Error::other("the simulated machine has crashed")
}

impl SimDisk {
    /// Makes one call, in three steps. First the hook runs, and perhaps a step of background work.
    /// Then `effect` runs, and is told of any fault so that it can stop part way. Last, the fault
    /// crashes the machine or becomes the call's error.
    fn call<T>(
        &self,
        op: Op,
        path: &Path,
        boot: Option<u64>,
        effect: impl FnOnce(&mut Machine, Option<Fault>) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut state = self.state.lock();
        let boot = boot.unwrap_or(state.boots);
        if state.down || state.boots != boot {
            return Err(down());
        }
        let number = state.calls;
        state.calls += 1;
        let (injected, hook) = (state.faults.remove(&number), state.hook.clone());
        let overlaps = state.rng.f64() < state.overlap;
        drop(state);

        let fault = hook.and_then(|hook| hook(&Call { op, path })).or(injected);
        self.sit_out_stalls(path);
        if let Some(steps) = &self.steps {
            steps.tick(CALL_TIME);
            if overlaps {
                steps.step();
            }
        }

        let mut state = self.state.lock();
        if state.boots != boot {
            return Err(down());
        }
        let (direct, transfers) = match op {
            Op::Open(mode) => (mode.direct, false),
            Op::Read { mode, .. } | Op::Write { mode, .. } => (mode.direct, true),
            _ => (false, false),
        };
        if direct && (!state.direct_io || fault == Some(Fault::RefuseDirect)) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let needs_space = match op {
            Op::Open(mode) => mode.create,
            _ => !matches!(op, Op::Read { .. } | Op::List | Op::Remove),
        };
        let fault = fault.filter(|fault| match fault {
            Fault::PowerCut | Fault::Kill | Fault::Io => true,
            Fault::NoSpace => needs_space,
            Fault::Short | Fault::Interrupted => transfers,
            Fault::RefuseDirect => false,
        });
        if fault == Some(Fault::Interrupted) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let result = effect(&mut state, fault);
        match fault {
            Some(Fault::PowerCut) => state.power_cut(),
            Some(Fault::Kill) => state.crash(),
            Some(Fault::Io) => return Err(io::Error::other("simulated input/output error")),
            Some(Fault::NoSpace) => return Err(io::ErrorKind::StorageFull.into()),
            _ => return result,
        }
        Err(down())
    }

    /// A call on a name. A crash may come before or after its effect; an error leaves it undone.
    fn by_name<T>(
        &self,
        op: Op,
        path: &Path,
        effect: impl FnOnce(&mut Machine, &Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let path = normal(path);
        self.call(op, &path, None, |state, fault| {
            if !state.completes(fault) {
                return Err(down());
            }
            let path = self.resolve(state, &path)?;
            effect(state, &path)
        })
    }

    /// Where `path` leads from the root. In a handle, a path within the held directory follows that
    /// directory to wherever it has been moved.
    fn resolve(&self, state: &Machine, path: &Path) -> io::Result<PathBuf> {
        let path = normal(path);
        let within = |(dir, id): &(PathBuf, u64)| Some((*id, path.strip_prefix(dir).ok()?));
        match self.held.as_ref().and_then(within) {
            Some((id, rest)) => Ok(normal(&state.tree.path_of(id)?.join(rest))),
            None => Ok(path),
        }
    }

    /// The id of the directory at `path`, if `self` is a handle to that directory.
    fn held_id(&self, path: &Path) -> Option<u128> {
        self.held.as_ref().filter(|(dir, _)| *dir == normal(path)).map(|(_, id)| (*id).into())
    }
}

impl Machine {
    fn completes(&mut self, fault: Option<Fault>) -> bool {
        match fault {
            None => true,
            Some(Fault::PowerCut | Fault::Kill) => self.rng.bool(),
            Some(_) => false,
        }
    }

    /// A file's id is its inode's address plus 2^64, so that it never equals a directory's id.
    fn identify(&self, inode: &SharedInode) -> Identity {
        let id = 1 << 64 | Arc::as_ptr(inode).addr() as u128;
        let (is_linked, inode) = (self.tree.links(inode) > 1, inode.lock());
        Identity {
            version: inode.changes().into(),
            is_linked,
            ..Identity::new(id, inode.len() as u64)
        }
    }

    fn check_space(&self, size: usize, new_size: u64) -> io::Result<()> {
        let growth = new_size.saturating_sub(size as u64);
        if new_size > MAX_FILE_SIZE {
            Err(io::ErrorKind::FileTooLarge.into())
        } else if growth > 0 && self.capacity != u64::MAX && self.used() + growth > self.capacity {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }
}

impl Vfs for SimDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn File>> {
        self.by_name(Op::Open(mode), path, |state, found| {
            let (inode, boot) = (state.tree.file(found, mode.create)?, state.boots);
            inode.lock().buffered_readers += u32::from(mode == OpenMode::READ);
            let (disk, path, told) = (self.clone(), normal(path), inode.lock().failures.into());
            Ok(Box::new(SimFile { disk, path, inode, mode, boot, told }) as _)
        })
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.by_name(Op::List, dir, |state, dir| state.tree.list(dir))
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.by_name(Op::CreateDir, dir, |state, dir| state.tree.create_dir(dir))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.by_name(Op::Rename, from, |state, from| {
            let node = Node::File(state.tree.file(from, false)?);
            let to = self.resolve(state, to)?;
            state.tree.bind(&[(from, None), (&to, Some(node))])
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.by_name(Op::Remove, path, |state, path| {
            state.tree.file(path, false)?;
            state.tree.bind(&[(path, None)])
        })
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let changes = self.state.lock().tree.changes;
        self.by_name(Op::SyncDir, dir, |state, dir| state.tree.sync(dir, changes))
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let (id, inode) = match self.held_id(path) {
            Some(id) => (id, None),
            None => self.by_name(Op::Lock, path, |state, path| {
                let inode = state.tree.file(path, true)?;
                Ok((state.identify(&inode).id, Some(inode)))
            })?,
        };
        if !self.state.lock().locks.insert(id) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Lock { disk: self.clone(), id, _inode: inode }))
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn Vfs>> {
        let mut state = self.state.lock();
        let path = self.resolve(&state, dir)?;
        let id = if state.down { Err(down()) } else { state.tree.dir_id(&path) }?;
        Ok(Box::new(SimDisk { held: Some((normal(dir), id)), ..self.clone() }))
    }

    fn identify(&self, path: &Path) -> io::Result<Identity> {
        let mut state = self.state.lock();
        if state.down {
            return Err(down());
        }
        if let Some(id) = self.held_id(path) {
            return Ok(Identity::new(id, 0));
        }
        let path = self.resolve(&state, path)?;
        match state.tree.file(&path, false) {
            Ok(inode) => Ok(state.identify(&inode)),
            Err(_) => Ok(Identity::new(state.tree.dir_id(&path)?.into(), 0)),
        }
    }

    fn blocks(&self, _path: &Path) -> io::Result<Blocks> {
        let sector = self.state.lock().sector_size;
        Ok(Blocks {
            syncs_beside_writes: true,
            ..Blocks::new(sector.max(PAGE as u64), Some(sector))
        })
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(Path::new("/").join(normal(path)))
    }

    fn runtime(&self) -> Runtime {
        Runtime(match &self.steps {
            Some(steps) => steps.clone(),
            None => Arc::new(Threads::new()),
        })
    }
}

struct Lock {
    disk: SimDisk,
    id: u128,
    /// Keeps the inode allocated, so that no other file gets its address, and thus its id.
    _inode: Option<SharedInode>,
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.disk.state.lock().locks.remove(&self.id);
    }
}

struct SimFile {
    disk: SimDisk,
    path: PathBuf,
    inode: SharedInode,
    mode: OpenMode,
    boot: u64,
    /// How many failed syncs of the file it has been told of, or came before it.
    told: AtomicU64,
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.inode.lock().buffered_readers -= u32::from(self.mode == OpenMode::READ);
    }
}

impl SimFile {
    fn call<T>(
        &self,
        op: Op,
        effect: impl FnOnce(&mut Machine, Option<Fault>) -> io::Result<T>,
    ) -> io::Result<T> {
        if !self.mode.write && !matches!(op, Op::Read { .. }) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.disk.call(op, &self.path, Some(self.boot), effect)
    }

    fn check_alignment(&self, state: &Machine, buf: &[u8], offset: u64) -> io::Result<()> {
        let values = [buf.as_ptr().addr() as u64, buf.len() as u64, offset];
        if self.mode.direct && values.iter().any(|value| value % state.sector_size != 0) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "misaligned direct I/O"));
        }
        Ok(())
    }
}

impl File for SimFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        self.call(Op::Read { offset, len: buf.len(), mode: self.mode }, |state, fault| {
            self.check_alignment(state, buf, offset)?;
            let len = if fault.is_some() && buf.len() > 1 {
                state.rng.usize(1..buf.len())
            } else {
                buf.len()
            };
            let offset = offset.min(MAX_FILE_SIZE) as usize;
            let inode = self.inode.lock();
            if !inode.is_readable(offset, len) {
                return Err(io::Error::other("simulated input/output error"));
            }
            Ok(inode.read(&mut buf[..len], offset, self.mode.direct))
        })
    }

    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let gather = || bufs.iter().map(|buf| &**buf).collect::<Vec<_>>().concat();
        let data = gather();
        self.call(Op::Write { offset, len: data.len(), mode: self.mode }, |state, fault| {
            assert!(data == gather(), "a buffer changed while it was being written");
            bufs.iter().try_for_each(|buf| self.check_alignment(state, buf, offset))?;
            let size = self.inode.lock().len();
            state.check_space(size, offset.saturating_add(data.len() as u64))?;
            let len = match fault {
                None => data.len(),
                Some(Fault::Short) => {
                    state.rng.usize(..data.len().max(1)) * usize::from(state.rng.u8(..4) > 0)
                }
                Some(_) if state.rng.bool() => data.len(),
                Some(_) => state.rng.usize(..=data.len() / SECTOR) * SECTOR,
            };
            let mut inode = self.inode.lock();
            let is_missed = self.mode.direct && state.stale_pages && inode.buffered_readers > 0;
            match len {
                0 => {}
                _ if is_missed => inode.write_past_stale_pages(&data[..len], offset as usize),
                _ => inode.write(&data[..len], offset as usize, self.mode.direct),
            }
            match fault {
                _ if self.mode.write_through.is_none() || len == 0 => {}
                None | Some(Fault::Short) if PLATFORM.has_true_write_through() => {
                    inode.write_through()
                }
                None | Some(Fault::Short) => inode.write_back(),
                Some(Fault::Io | Fault::NoSpace) => inode.fail_sync(&mut state.rng),
                Some(_) => {}
            }
            Ok(len)
        })
    }

    fn drop_cache(&self) {
        self.inode.lock().evict();
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.inode.lock().len() as u64)
    }

    fn identify(&self) -> io::Result<Identity> {
        Ok(self.disk.state.lock().identify(&self.inode))
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.call(Op::Allocate, |state, fault| {
            let before = self.inode.lock().len();
            state.check_space(before, size)?;
            if state.completes(fault) {
                self.inode.lock().grow(size as usize);
            }
            Ok(())
        })
    }

    fn sync(&self, kind: SyncKind) -> io::Result<()> {
        let changes = self.inode.lock().changes();
        self.call(Op::Sync(kind), |state, fault| {
            let mut inode = self.inode.lock();
            match (fault, kind) {
                (Some(Fault::Io | Fault::NoSpace), _) => inode.fail_sync(&mut state.rng),
                _ if !state.completes(fault) => {}
                (_, SyncKind::Fsync) if !PLATFORM.has_true_fsync() => inode.write_back(),
                (_, SyncKind::Data | SyncKind::Full | SyncKind::Fsync) => inode.sync(changes),
                (_, SyncKind::Ordering | SyncKind::Range { .. }) => inode.write_back(),
            }
            // As on Linux, each handle that was open at the time hears of a failure, once.
            match self.told.swap(inode.failures, Relaxed) < inode.failures {
                true => Err(io::Error::other("simulated input/output error")),
                false => Ok(()),
            }
        })
    }
}
