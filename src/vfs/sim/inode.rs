//! One simulated file: the bytes on the medium, the changes still in a cache, and the pages that a
//! failed sync left readable although they never reached the medium.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

pub const SECTOR: usize = 512;
pub const PAGE: usize = 4096;

#[derive(Default)]
pub struct Inode {
    /// On the medium.
    stable: Vec<u8>,
    /// In the page cache or the drive's cache, oldest first.
    pending: Vec<Change>,
    /// `stable` with all of `pending`: what a direct read sees.
    view: Vec<u8>,
    /// Pages that are cached and clean, but differ from the medium. Only buffered reads see them.
    ghosts: BTreeMap<usize, Vec<u8>>,
    /// The pages that cannot be read until they are written whole.
    unreadable: BTreeSet<usize>,
    changes: u64,
    /// How many syncs have failed.
    pub failures: u64,
    /// How many handles to it only read, and through the page cache.
    pub buffered_readers: u32,
}

struct Change {
    number: u64,
    offset: usize,
    /// Whole sectors, except at the file's end. If empty, the change only grows the file to
    /// `offset`.
    data: Vec<u8>,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    PageCache,
    DriveCache,
    /// Written through. The change stays in `pending`, so that no older change is applied over it.
    Medium,
}

fn put(content: &mut Vec<u8>, offset: usize, data: &[u8]) {
    if content.len() < offset + data.len() {
        content.resize(offset + data.len(), 0);
    }
    content[offset..][..data.len()].copy_from_slice(data);
}

impl Inode {
    pub fn len(&self) -> usize {
        self.view.len()
    }

    /// A count of the changes so far. A sync vouches only for those made before it began.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn read(&self, buf: &mut [u8], offset: usize, direct: bool) -> usize {
        let source = self.view.get(offset..).unwrap_or_default();
        let len = source.len().min(buf.len());
        buf[..len].copy_from_slice(&source[..len]);
        if !direct && len > 0 {
            for (&start, page) in self.ghosts.range(offset / PAGE * PAGE..offset + len) {
                let (from, to) = (start.max(offset), (start + page.len()).min(offset + len));
                if from < to {
                    buf[from - offset..to - offset]
                        .copy_from_slice(&page[from - start..to - start]);
                }
            }
        }
        len
    }

    pub fn make_unreadable(&mut self, offset: usize) {
        self.unreadable.insert(offset / PAGE * PAGE);
    }

    pub fn is_readable(&self, offset: usize, len: usize) -> bool {
        let end = self.len().min(offset.saturating_add(len));
        offset >= end || self.unreadable.range(offset / PAGE * PAGE..end).next().is_none()
    }

    pub fn write(&mut self, data: &[u8], offset: usize, direct: bool) {
        let end = offset + data.len();
        self.unreadable.retain(|&start| start < offset || start + PAGE > end);
        // A buffered write makes a ghost page dirty again, and a direct one evicts it.
        for start in (offset / PAGE * PAGE..end).step_by(PAGE) {
            if let Some(page) = self.ghosts.remove(&start).filter(|_| !direct) {
                put(&mut self.view, start, &page);
                self.push(start, page, Place::PageCache);
            }
        }
        put(&mut self.view, offset, data);
        let (from, to) = (offset / SECTOR * SECTOR, end.next_multiple_of(SECTOR).min(self.len()));
        let place = if direct { Place::DriveCache } else { Place::PageCache };
        self.push(from, self.view[from..to].to_vec(), place);
    }

    /// A direct write that the page cache misses: its pages keep their old bytes there, and those
    /// that are dirty are written back over it.
    pub fn write_past_stale_pages(&mut self, data: &[u8], offset: usize) {
        let end = self.len().min(offset + data.len());
        let stale = Vec::from_iter((offset / PAGE * PAGE..end).step_by(PAGE).map(|start| {
            let mut page = vec![0; PAGE.min(self.len() - start)];
            self.read(&mut page, start, false);
            let is_dirty = self.pending.iter().any(|change| {
                let range = change.offset..change.offset + change.data.len();
                change.place == Place::PageCache && range.start < start + PAGE && start < range.end
            });
            (start, page, is_dirty)
        }));
        self.write(data, offset, true);
        for (start, page, is_dirty) in stale {
            if is_dirty {
                self.write(&page, start, false);
            } else {
                self.ghosts.insert(start, page);
            }
        }
    }

    /// Takes the last write, and nothing else, to the medium.
    pub fn write_through(&mut self) {
        if let Some(last) = self.pending.last_mut() {
            last.place = Place::Medium;
        }
        if self.pending.len() == 1 {
            self.sync(self.changes);
        }
    }

    pub fn grow(&mut self, size: usize) {
        put(&mut self.view, size, &[]);
        self.push(size, Vec::new(), Place::DriveCache);
    }

    fn push(&mut self, offset: usize, data: Vec<u8>, place: Place) {
        self.pending.push(Change { number: self.changes, offset, data, place });
        self.changes += 1;
    }

    /// Takes dirty pages as far as the drive's cache.
    pub fn write_back(&mut self) {
        let dirty = self.pending.iter_mut().filter(|change| change.place == Place::PageCache);
        dirty.for_each(|change| change.place = Place::DriveCache);
    }

    pub fn sync(&mut self, changes: u64) {
        let covered = self.pending.partition_point(|change| change.number < changes);
        for change in self.pending.drain(..covered) {
            put(&mut self.stable, change.offset, &change.data);
        }
    }

    /// Some of the unsynced sectors never reach the medium.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        self.failures += 1;
        for change in self.pending.iter().filter(|change| change.place == Place::PageCache) {
            let end = change.offset + change.data.len();
            for start in (change.offset / PAGE * PAGE..end).step_by(PAGE) {
                let page = &self.view[start..self.view.len().min(start + PAGE)];
                self.ghosts.entry(start).or_insert_with(|| page.to_vec());
            }
        }
        let (size, odds) = (self.len(), [0.0, 0.0, 0.5, 1.0][rng.usize(..4)]);
        self.settle(&mut |_| rng.f64() < odds);
        put(&mut self.view, size, &[]);
        put(&mut self.stable, size, &[]);
    }

    pub fn evict(&mut self) {
        self.ghosts.clear();
    }

    /// Keeps the unsynced sectors that `survives` picks by offset. With `garble`, a block that was
    /// being written may become noise as a whole.
    pub fn cut(&mut self, survives: &mut dyn FnMut(usize) -> bool, garble: Option<&mut Rng>) {
        let mut blocks = BTreeSet::new();
        for change in self.pending.iter().filter(|change| !change.data.is_empty()) {
            let range = change.offset..change.offset + change.data.len();
            if change.place == Place::Medium {
                // A block that was later written through is no longer being written, so it cannot
                // be garbled.
                blocks.retain(|&start| start < range.start || start + PAGE > range.end);
            } else if garble.is_some() {
                blocks.extend((range.start / PAGE * PAGE..range.end).step_by(PAGE));
            }
        }
        self.ghosts.clear();
        self.settle(survives);
        if let Some(rng) = garble {
            for start in blocks {
                let end = self.stable.len().min(start + PAGE);
                if start < end && rng.u8(..4) == 0 {
                    rng.fill(&mut self.stable[start..end]);
                    self.view[start..end].copy_from_slice(&self.stable[start..end]);
                }
            }
        }
    }

    fn settle(&mut self, survives: &mut dyn FnMut(usize) -> bool) {
        if self.pending.is_empty() {
            return;
        }
        for Change { offset, data, place, .. } in self.pending.drain(..) {
            if data.is_empty() && survives(offset) {
                put(&mut self.stable, offset, &[]);
            }
            for (start, sector) in (offset..).step_by(SECTOR).zip(data.chunks(SECTOR)) {
                if place == Place::Medium || survives(start) {
                    put(&mut self.stable, start, sector);
                }
            }
        }
        self.view.clone_from(&self.stable);
    }

    /// Replaces the content, durably.
    pub fn replace(&mut self, content: Vec<u8>) {
        let Inode { changes, failures, buffered_readers, .. } = *self;
        let (stable, view, changes) = (content.clone(), content, changes + 1);
        *self = Inode { stable, view, changes, failures, buffered_readers, ..Inode::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_block_that_is_still_on_its_way_is_garbled() {
        let garbled = (0..50).map(|seed| {
            let mut inode = Inode::default();
            inode.write(&[1; 2 * PAGE], 0, false);
            inode.write(&[2; PAGE], 0, false);
            inode.write_through();
            inode.cut(&mut |_| true, Some(&mut Rng::with_seed(seed)));
            assert_eq!(inode.view[..PAGE], [2; PAGE], "seed {seed}");
            inode.view[PAGE..] != [1; PAGE]
        });
        assert!(garbled.filter(|&garbled| garbled).count() > 0);
    }
}
