//! What the public types promise by themselves: conversions, text forms and thread safety.

use std::io;

use pagewal::{Appended, Batch, Error, ErrorKind, Lsn, Options, Reader, Stats, Wal, streams};

use crate::support::*;

#[test]
fn the_public_types_can_cross_threads() {
    fn shareable<T: Send + Sync + 'static>() {}
    fn sendable<T: Send + 'static>() {}
    fn error<T: std::error::Error + Clone + Send + Sync + 'static>() {}
    shareable::<(Wal, Options, Batch, Appended, Lsn, Stats)>();
    shareable::<(streams::Streams, streams::Change, streams::Entries, streams::Follower)>();
    sendable::<Reader>();
    error::<Error>();
}

#[test]
fn an_lsn_round_trips_through_its_text_and_through_u64() {
    for value in [0, 1, 0x100_0018, u64::MAX] {
        let lsn = Lsn::from(value);
        assert_eq!(u64::from(lsn), value);
        assert_eq!(lsn.to_string().parse::<Lsn>().unwrap(), lsn);
        assert_eq!(value.to_string().parse::<Lsn>().unwrap(), lsn);
    }
    assert_eq!(Lsn::from(0x100_0018).to_string(), "0x1000018");
    assert_eq!(" 0XFF\n".parse::<Lsn>().unwrap(), Lsn::from(255));
    assert_eq!(Lsn::from(0), Lsn::ZERO);
}

#[test]
fn text_that_is_no_lsn_is_refused_with_an_example() {
    for text in ["", "0x", "-1", "ff", "1.5", "0/16B3748", "18446744073709551616"] {
        assert_fails(text.parse::<Lsn>(), ErrorKind::InvalidLsn, &[text, "0x1000018"]);
    }
}

#[test]
fn an_error_converts_to_io_error_and_can_be_taken_back_out() {
    let (dir, wal) = new_log();
    let missing = dir.path().join("missing");
    for (result, kind) in [
        (wal.flush(u64::MAX.into()), io::ErrorKind::InvalidInput),
        (small().open(&dir).map(drop), io::ErrorKind::ResourceBusy),
        (small().create(false).open(missing).map(drop), io::ErrorKind::NotFound),
    ] {
        let error = result.unwrap_err();
        let converted = io::Error::from(error.clone());
        assert_eq!((converted.kind(), converted.to_string()), (kind, error.to_string()));
        assert_eq!(converted.downcast::<Error>().unwrap().kind(), error.kind());
    }
}
