//! Every platform's rules, tested on any of them.

use std::io::ErrorKind::{Interrupted, InvalidInput, Unsupported};

use super::Platform::*;
use super::SyncCall::*;
use super::*;

const ALL: [Platform; 5] = [Linux, Apple, FreeBsd, Windows, Posix];
/// `EIO` on Unix; "access denied" on Windows.
const FAILURE: i32 = 5;

fn os(code: i32) -> io::Result<()> {
    Err(io::Error::from_raw_os_error(code))
}

/// The calls that a sync makes if the first gives `first`, and its outcome.
fn calls(
    (platform, kind, has_data_sync): (Platform, SyncKind, bool),
    first: io::Result<()>,
) -> (Vec<SyncCall>, io::Result<()>) {
    let (mut made, mut first) = (Vec::new(), Some(first));
    let outcome = platform.sync(kind, has_data_sync, |call| {
        made.push(call);
        first.take().unwrap_or(Ok(()))
    });
    (made, outcome)
}

#[test]
fn each_kind_of_sync_is_the_platforms_own_call_or_unsupported() {
    let range = Some(SyncFileRange { offset: 1, len: 2 });
    let flush = Some(FlushFileBuffers);
    let table = [
        (Linux, [Some(Fdatasync), Some(Fsync), Some(Fsync), None, range]),
        (Apple, [Some(FullFsync), Some(FullFsync), Some(Fsync), Some(BarrierFsync), None]),
        (FreeBsd, [Some(Fdatasync), Some(Fsync), Some(Fsync), None, None]),
        (Windows, [Some(FlushData), flush, flush, None, None]),
        (Posix, [Some(Fsync), Some(Fsync), Some(Fsync), None, None]),
    ];
    let range = SyncKind::Range { offset: 1, len: 2 };
    let kinds = [SyncKind::Data, SyncKind::Full, SyncKind::Fsync, SyncKind::Ordering, range];
    for (platform, row) in table {
        for (kind, expected) in kinds.into_iter().zip(row) {
            let (made, outcome) = calls((platform, kind, true), Ok(()));
            assert_eq!(made, Vec::from_iter(expected), "{platform:?} {kind:?}");
            assert_eq!(outcome.map_err(|e| e.kind()), expected.map(drop).ok_or(Unsupported));
        }
        assert_eq!(calls((platform, SyncKind::Data, false), Ok(())).0, [row[1].unwrap()]);
    }
}

#[test]
fn a_refused_data_flush_becomes_a_full_one() {
    for code in [ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED, ERROR_INVALID_PARAMETER] {
        let (made, outcome) = calls((Windows, SyncKind::Data, true), os(code));
        assert_eq!((made, outcome.is_ok()), (vec![FlushData, FlushFileBuffers], true));
    }
}

#[test]
fn a_failed_sync_is_never_retried_or_weakened() {
    for platform in ALL {
        for kind in [SyncKind::Data, SyncKind::Full] {
            for code in [FAILURE, BSD_ENOTSUP, ERROR_SHARING_VIOLATION] {
                let (made, outcome) = calls((platform, kind, true), os(code));
                assert_eq!((made.len(), outcome.is_err()), (1, true), "{platform:?} {code}");
            }
        }
    }
    for (platform, code) in
        [(Apple, BSD_ENOTSUP), (Apple, BSD_ENOTTY), (Windows, ERROR_INVALID_FUNCTION)]
    {
        let (made, on_a_share) = calls((platform, SyncKind::Full, true), os(code));
        assert_eq!((made.len(), on_a_share.unwrap_err().kind()), (1, Unsupported));
    }
    let (made, outcome) = calls((Apple, SyncKind::Full, true), Err(Interrupted.into()));
    assert_eq!((made, outcome.is_ok()), (vec![FullFsync; 2], true));
}

#[test]
fn allocation_only_grows_and_is_unsupported_only_where_it_is_refused() {
    for platform in ALL {
        let (size, smaller) = (8, 4);
        platform.allocate(size..smaller, |_| panic!("shrunk")).unwrap();
        let failed = platform.allocate(0..8, |_| os(FAILURE)).unwrap_err();
        assert_eq!(failed.raw_os_error(), Some(FAILURE));
    }
    for (platform, code) in
        [(FreeBsd, BSD_EINVAL), (FreeBsd, BSD_ENOTSUP), (Apple, BSD_ENOTSUP), (Apple, BSD_EINVAL)]
    {
        assert_eq!(platform.allocate(0..8, |_| os(code)).unwrap_err().kind(), Unsupported);
    }
    let invalid = Linux.allocate(0..8, |_| os(BSD_EINVAL)).unwrap_err();
    assert_eq!(invalid.raw_os_error(), Some(BSD_EINVAL));
}

#[test]
fn a_misaligned_request_on_windows_is_a_refusal_of_direct_io() {
    let error = || os(ERROR_OFFSET_ALIGNMENT_VIOLATION).unwrap_err();
    assert_eq!(Windows.classify(error()).kind(), InvalidInput);
    assert_ne!(Linux.classify(error()).kind(), InvalidInput);
}

#[test]
fn only_windows_waits_for_a_file_and_not_for_ever() {
    let wait = |platform: Platform, code, failures: u32| {
        let (mut waited, mut left) = (Duration::ZERO, failures);
        let outcome = platform.patiently(
            |pause| waited += pause,
            || left.checked_sub(1).map_or(Ok(()), |less| os(code).inspect_err(|_| left = less)),
        );
        (outcome.is_ok(), waited.as_millis())
    };
    assert_eq!(wait(Windows, ERROR_SHARING_VIOLATION, 3), (true, 4));
    assert_eq!(wait(Windows, ERROR_SHARING_VIOLATION, u32::MAX), (false, 10_028));
    assert_eq!(wait(Windows, ERROR_ACCESS_DENIED, u32::MAX), (false, 1028));
    assert_eq!(wait(Windows, ERROR_INVALID_PARAMETER, 1), (false, 0));
    assert_eq!(wait(Linux, ERROR_SHARING_VIOLATION, 1), (false, 0));
    for platform in [Windows, Linux] {
        let mut lingering = [Err(io::ErrorKind::WouldBlock.into()), Ok(())].into_iter();
        let locked = platform.patiently(drop, || lingering.next().unwrap());
        assert_eq!(locked.is_ok(), platform == Windows);
    }
}

#[test]
fn only_windows_moves_a_file_aside_to_remove_it_and_never_to_the_same_name() {
    let path = Path::new("log/1.wal");
    let [first, second] = [(); 2].map(|()| Windows.name_for_removal(path).unwrap());
    assert!(first != second && first.parent() == path.parent());
    assert_eq!(Linux.name_for_removal(path), None);
}

#[test]
fn direct_io_is_offered_in_the_unit_that_each_platform_needs() {
    const K: u64 = 1024;
    let table = [
        ((Linux, 4 * K, Some(512), Some(512)), (4 * K, Some(512), true)),
        ((Linux, 16 * K, None, None), (16 * K, Some(16 * K), true)),
        ((Linux, 4 * K, Some(16 * K), Some(0)), (16 * K, None, false)),
        ((Windows, 4 * K, None, None), (4 * K, Some(4 * K), true)),
        ((Windows, 4 * K, Some(16 * K), Some(16 * K)), (16 * K, Some(16 * K), true)),
        ((Windows, 4 * K, Some(0), Some(0)), (4 * K, Some(4 * K), true)),
        ((Apple, 16 * K, None, None), (16 * K, Some(16 * K), false)),
        ((FreeBsd, 4 * K, None, Some(32 * K)), (4 * K, Some(32 * K), false)),
        ((FreeBsd, 4 * K, None, Some(0)), (4 * K, None, false)),
        ((Posix, 8 * K, None, None), (8 * K, None, false)),
    ];
    for ((platform, page, sector, unit), (physical, direct, direct_reads_device)) in table {
        let expected = Blocks {
            direct_reads_device,
            syncs_beside_writes: true,
            ..Blocks::new(physical, direct)
        };
        assert_eq!(platform.blocks(page, sector, unit), expected, "{platform:?}");
    }
}

#[test]
fn a_sync_that_does_not_reach_stable_storage_has_a_caveat() {
    for (system, file_system, word) in [
        ("linux", "tmpfs", "memory"),
        ("freebsd", "tmpfs", "memory"),
        ("freebsd", "ufs", "no flush"),
        ("netbsd", "", "no flush"),
    ] {
        assert!(caveat(system, file_system).unwrap().contains(word), "{system} {file_system}");
    }
    assert_eq!([caveat("linux", ""), caveat("freebsd", "zfs")], [None; 2]);
}

#[test]
fn a_kernel_with_large_pages_that_reports_no_alignment_gets_direct_io_in_the_default_page() {
    for page in [16 << 10, 64 << 10] {
        for sector in [Some(512), Some(4096), None] {
            let blocks = linux_blocks(page, sector, 4096, None);
            assert_eq!((blocks.physical, blocks.direct), (page, Some(4096)));
        }
        // Such as btrfs, which would go through the page cache for less than a block.
        assert_eq!(linux_blocks(page, None, page, None).direct, Some(page));
    }
}

#[test]
fn a_file_systems_block_that_is_larger_than_page_and_sector_is_what_a_write_can_damage() {
    let blocks = linux_blocks(4096, Some(512), 16 << 10, Some(512));
    assert_eq!((blocks.physical, blocks.direct), (16 << 10, Some(512)));
}
