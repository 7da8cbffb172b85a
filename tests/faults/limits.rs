//! Sizes at every boundary, and lengths that would exhaust memory.

#![allow(clippy::missing_const_for_thread_local, reason = "a false alarm on some targets")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use pagewal::ErrorKind::{Damaged, Io, TooLarge};

use crate::rig::*;
use crate::spec::record;
use crate::support::*;

thread_local! {
    static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(usize::MAX) };
    /// What this thread has allocated, less what it has freed.
    static HELD: Cell<usize> = const { Cell::new(0) };
}

/// Refuses an allocation that is larger than its thread allows.
struct Rationed;

#[global_allocator]
static ALLOCATOR: Rationed = Rationed;

// SAFETY: every call goes to `System` unchanged, or fails with null as any allocation may.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Rationed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > LARGEST_ALLOCATION.get() {
            return std::ptr::null_mut();
        }
        HELD.set(HELD.get().wrapping_add(layout.size()));
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get().wrapping_sub(layout.size()));
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn with_little_memory<T>(largest: usize, work: impl FnOnce() -> T) -> T {
    LARGEST_ALLOCATION.set(largest);
    let result = work();
    LARGEST_ALLOCATION.set(usize::MAX);
    result
}

#[test]
fn a_huge_length_where_a_header_is_expected_takes_no_memory() {
    for length in [1 << 24, 1 << 30, 0x7fff_ffff, u32::MAX] {
        let rig = Rig::new();
        let wal = rig.open();
        let a = commit(&wal, 100);
        rig.kill(wal);
        rig.put(a.end, &length.to_le_bytes().repeat(6));
        let wal = with_little_memory(4 * SEGMENT, || rig.open());
        assert_eq!(verdict(&wal), (a.end, HEADER, 0));
        drop(wal);

        rig.put(a.lsn, &length.to_le_bytes());
        let (_, end) = with_little_memory(4 * SEGMENT, || rig.contents());
        assert_at(end, Damaged, a.lsn, "header fails its checksum");
        rig.forge_record(a.lsn, &a.data, &[(record::LENGTH, 1 << 30)]);
        let (_, end) = with_little_memory(4 * SEGMENT, || rig.contents());
        assert_at(end, Damaged, a.lsn, "runs past the end");
    }
}

#[test]
fn a_record_larger_than_memory_is_recovered_and_reading_it_is_an_error_rather_than_the_end() {
    let rig = Rig::new();
    let wal = rig.open();
    let all = [commit(&wal, 8 * SEGMENT), commit(&wal, 100)];
    rig.kill(wal);
    let wal = with_little_memory(4 * SEGMENT, || rig.open());
    assert_eq!(verdict(&wal), (all[1].end, 0, 0));
    let mut reader = wal.replay().unwrap();
    assert_fails(with_little_memory(4 * SEGMENT, || reader.next_record()), Io, &["memory"]);
    assert_eq!(entries(&mut reader), all);
}

#[test]
fn a_reader_takes_what_a_large_record_needs_and_gives_it_back_afterwards() {
    const MIB: usize = 1 << 20;
    let rig = Rig::new().with(|options| options.buffer_size(MIB));
    let wal = rig.open();
    let mut reader = wal.read_from(at(0)).unwrap();
    wal.commit(&vec![0; 4 * MIB + BLOCK]).unwrap();
    // Aligning a buffer to a huge page takes up to 2 MiB.
    with_little_memory(7 * MIB, || reader.next_record().map(drop)).unwrap();
    let small = commit(&wal, 100);
    let before = HELD.get();
    assert_eq!(entries(&mut reader), [small]);
    assert!(before.wrapping_sub(HELD.get()) as isize > 4 * MIB as isize);
}

#[test]
fn a_reader_that_keeps_up_reuses_its_buffer() {
    let wal = Rig::new().open();
    let mut reader = wal.read_from(at(0)).unwrap();
    for (size, largest) in [(3 * BLOCK, usize::MAX), (BLOCK, BLOCK), (4 * BLOCK, BLOCK)] {
        let entry = commit(&wal, size);
        let record = with_little_memory(largest, || reader.next_record());
        assert_eq!(record.unwrap().unwrap().data(), entry.data);
    }
}

#[test]
fn every_size_around_a_boundary_is_readable_for_good_whatever_the_later_options() {
    let around =
        |edge| [edge - 1, edge, edge + 1, edge + HEADER - 1, edge + HEADER, edge + HEADER + 1];
    let sizes = [BLOCK, PAGE, RING, SEGMENT, 2 * SEGMENT].into_iter().flat_map(around);
    for size in sizes.chain([HEADER, HEADER + 1]) {
        for pad in [false, true] {
            let rig = Rig::new();
            let wal = rig.with(|options| options.pad_flushes(pad)).open();
            let mut all = commit_many(&wal, 2, size);
            rig.cut(wal);
            let other = rig.with(|options| {
                options.page_size(BLOCK).segment_size(1 << 20).buffer_size(PAGE).pad_flushes(!pad)
            });
            all.push(commit(&other.open(), size));
            let wal = rig.with(|options| options.max_size(2 * FILE_SIZE as u64)).open();
            assert_eq!(replayed(&wal), all, "{size} bytes, padded: {pad}");
        }
    }
}

#[test]
fn the_largest_record_that_max_size_allows_fits_anywhere_and_one_byte_more_is_refused() {
    let rig = Rig::new().with(|options| options.max_size(3 * FILE_SIZE as u64));
    let wal = rig.open();
    for before in [HEADER, SEGMENT - HEADER - 1] {
        wal.checkpoint(commit(&wal, before).end).unwrap();
        assert_fails(try_append(&wal, 2 * SEGMENT + 1), TooLarge, &["`max_size`"]);
        let largest = commit(&wal, 2 * SEGMENT);
        assert_eq!(replayed(&wal), std::slice::from_ref(&largest));
        wal.checkpoint(largest.end).unwrap();
    }
}
