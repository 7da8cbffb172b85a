//! A file of the log that is open in each half.

use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::sync::Arc;

use super::buffers::MOST_BYTES;
use super::call::{Reach, call};
use super::names::{Node, WHOLE};
use super::twin::{Half, Twin};
use crate::error::Error;
use crate::store::is_refusal;
use crate::vfs::{File, Identity, OpenMode, SyncKind, transfer};

const LEAST_BLOCK: u64 = 4096;

pub struct MirroredFile(Arc<Handle>);

struct Handle {
    twin: Arc<Twin>,
    node: Arc<Node>,
    /// Each half's link has its file under this. One that joined after the file was removed has none.
    number: u64,
    mode: OpenMode,
    /// As it was opened.
    name: Arc<str>,
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl MirroredFile {
    pub fn open(twin: &Arc<Twin>, name: Arc<str>, mode: OpenMode) -> io::Result<MirroredFile> {
        let turn = twin.pair.take_turn();
        let known = twin.names.get(&name);
        let is_created = known.is_none();
        let node = known.or_else(|| mode.create.then(|| twin.names.new_node()));
        let node = node.ok_or(ErrorKind::NotFound)?;
        let number = twin.names.add_handle(&node, mode);
        let handle = Arc::new(Handle { twin: twin.clone(), node, number, mode, name });
        let (own, reach) = (handle.clone(), if mode.create { Reach::Change } else { Reach::Look });
        let opened = call(&twin.pair, reach, move |side, link| own.open((side, link)));
        if opened.is_ok() && is_created {
            twin.names.bind(&handle.name, handle.node.clone());
        }
        drop(turn);
        // After a failure, dropping it closes what one half has opened.
        opened.and(Ok(MirroredFile(handle)))
    }

    /// Makes a call on each half that has the file.
    fn call<T: Send + 'static>(
        &self,
        reach: Reach,
        make: impl Fn(&Handle, Half<'_>, &dyn File) -> io::Result<T> + Send + Sync + 'static,
    ) -> io::Result<Vec<T>> {
        let own = self.0.clone();
        let outcomes = call(&self.0.twin.pair, reach, move |side, link| {
            let file = link.files.lock().get(&own.number).cloned();
            file.map(|file| make(&own, (side, link), &*file)).transpose()
        })?;
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// A call that may change `range`. A lack of space is a refusal if it `takes_space`, or if the file
    /// is still being made; otherwise it may have cost the half data.
    fn change(
        &self,
        (action, takes_space): (&'static str, bool),
        range: Option<Range<u64>>,
        make: impl Fn(&dyn File) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<()> {
        let Handle { twin, node, .. } = &*self.0;
        let (_turn, may_refuse) = (twin.pair.take_turn(), takes_space || node.is_new());
        let is_direct = self.0.mode.direct && range.is_some();
        let changed = self.call(Reach::Change, move |own, half, file| {
            let _traffic = half.1.traffic.read();
            own.twin.judge(half, (action, &own.name), make(file), |error| {
                is_direct && is_refusal(error)
                    || takes_space && error.kind() == ErrorKind::Unsupported
                    || may_refuse && is_full(error)
            })
        });
        range.into_iter().for_each(|range| twin.names.note_change(node, range));
        changed.map(drop)
    }
}

impl Handle {
    fn open(&self, half @ (_, link): Half<'_>) -> io::Result<()> {
        let (Handle { twin, node, mode, name, .. }, dir) = (self, link.dir());
        let opened = dir.vfs().open(&dir.join(name), *mode);
        let file = twin.judge(half, ("open a file", name), opened, |error| {
            mode.direct && is_refusal(error)
                || mode.create && is_full(error)
                || !mode.create && !node.is_at(name)
        })?;
        if file.identify().is_ok_and(|found| !twin.is_same_file(link, (node, name), found.id)) {
            let error = Error::taken("a file", "replaced").in_file(dir.join(name));
            twin.lose(half, error.clone());
            return Err(io::Error::other(error));
        }
        link.files.lock().insert(self.number, file.into());
        Ok(())
    }
}

impl File for MirroredFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = buf.len().min(MOST_BYTES);
        let read = self.call(Reach::Read, move |own, (side, _), file| {
            let mut buffer = own.twin.buffers.take(len)?;
            let read = match file.read_at(&mut buffer[..len], offset) {
                Ok(0) if len > 0 && own.node.is_finished_segment() => {
                    Err(ErrorKind::UnexpectedEof.into())
                }
                read => read,
            };
            if read.as_ref().is_err_and(|it| !is_refusal(it) && it.kind() != ErrorKind::Interrupted)
            {
                own.twin.healer.doubt(side, &own.name);
            }
            read.map(|count| (buffer, count.min(len)))
        });
        let (buffer, count) = read?.pop().ok_or(ErrorKind::NotFound)?;
        buf[..count].copy_from_slice(&buffer[..count]);
        self.0.twin.buffers.give_back(buffer);
        Ok(count)
    }

    fn write_at(&self, bufs: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let twin = &self.0.twin;
        let len = bufs.iter().map(|buf| buf.len()).sum::<usize>().min(MOST_BYTES);
        let (mut buffer, mut filled) = (twin.buffers.take(len)?, 0);
        for buf in bufs {
            let part = &buf[..buf.len().min(len - filled)];
            buffer[filled..][..part.len()].copy_from_slice(part);
            filled += part.len();
        }
        // A half's short write goes on from a multiple of the log's block.
        let block = twin.blocks.direct.unwrap_or(0).max(LEAST_BLOCK);
        let align = 1 << (offset | len as u64 | block).trailing_zeros();
        let (buffer, align) = (Arc::new(buffer), if self.0.mode.direct { align } else { 1 });
        let (bytes, began) = (buffer.clone(), twin.pair.scheduler.now());
        self.change(("write a file", false), Some(offset..offset + len as u64), move |file| {
            transfer::write_all(file, [&bytes[..len]], offset, align)
        })?;
        Arc::into_inner(buffer).into_iter().for_each(|buffer| twin.buffers.give_back(buffer));
        if let brake @ 1.. = twin.names.brake() {
            let now = twin.pair.scheduler.now();
            twin.pair.scheduler.sleep_until(now + (now - began) * brake);
        }
        Ok(len)
    }

    fn size(&self) -> io::Result<u64> {
        let sizes = self.call(Reach::Look, |own, half @ (_, link), file| {
            let size =
                own.twin.judge(half, ("find a file's size", &own.name), file.size(), |_| false)?;
            if own.twin.is_resized(&own.node, size) {
                let error = Error::taken("a file", "resized").in_file(link.dir().join(&own.name));
                own.twin.lose(half, error);
            }
            Ok(size)
        });
        Ok(sizes?.into_iter().min().ok_or(ErrorKind::NotFound)?)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.change(("allocate a file", true), Some(WHOLE), move |file| file.allocate(size))
    }

    fn sync(&self, kind: SyncKind) -> io::Result<()> {
        let Handle { twin, node, .. } = &*self.0;
        let began = twin.pair.scheduler.now();
        self.change(("sync a file", false), None, move |file| file.sync(kind))?;
        let time = twin.pair.scheduler.now() - began;
        // A new file's takes far longer than a commit's.
        if !node.is_new() && kind != SyncKind::Full {
            twin.pair.with(|state| state.sync_time = time);
        }
        node.note_synced();
        Ok(())
    }

    fn identify(&self) -> io::Result<Identity> {
        let files = self.call(Reach::Look, |_, _, file| file.identify())?;
        if files.is_empty() {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(Twin::identity(self.0.node.number.into(), &files))
    }

    fn own_blocks(&self) -> io::Result<()> {
        self.change(("allocate a file", true), None, |file| file.own_blocks())
    }

    fn drop_cache(&self) {
        // It fails only on a closed mirror, and so does the next call.
        let _ = self.call(Reach::Look, |_, _, file| {
            file.drop_cache();
            Ok(())
        });
    }
}

impl Drop for MirroredFile {
    fn drop(&mut self) {
        let Handle { twin, number, .. } = &*self.0;
        if twin.pair.process.is_current() {
            let (_turn, number) = (twin.pair.take_turn(), *number);
            twin.names.remove_handle(number);
            let _ = call(&twin.pair, Reach::Look, move |_, link| {
                let file = link.files.lock().remove(&number);
                drop(file);
                Ok(())
            });
        }
    }
}
