"""The safeguards to take out of src/, one at a time."""

from typing import NamedTuple


class Removal(NamedTuple):
    """Replaces `old`, which must occur once in the file, however it is wrapped."""

    name: str
    file: str
    old: str
    new: str = ""


SYNCED = "let synced = std::io::Result::Ok(());"

REMOVALS = [
    # Syncs of files.
    Removal(
        "sync-of-a-lone-write",
        "write/writer.rs",
        "let synced = log.method.sync_write(&*handle.file, offset..offset + len);",
        SYNCED,
    ),
    Removal(
        "sync-of-earlier-writes",
        "write/writer.rs",
        "if sync && self.needs_sync { self.sync_all(log)?; }",
    ),
    Removal(
        "sync-before-the-next-segment",
        "write/writer.rs",
        "if log.durable { self.sync_all(log)?; }",
        "if log.durable {}",
    ),
    Removal(
        "sync-behind-a-weak-method",
        "write/writer.rs",
        "log.segments.sync(&segment.plain, SyncKind::Data)?;",
    ),
    Removal(
        "sync-of-fdatasync",
        "sync/builtin.rs",
        "Method::OpenDatasync => file.sync(SyncKind::Data)",
        "Method::OpenDatasync => Ok(())",
    ),
    Removal("sync-of-fsync", "sync/builtin.rs", "file.sync(SyncKind::Fsync)", "Ok(())"),
    Removal("sync-by-o-dsync", "sync/builtin.rs", "Some(WriteThrough::Data)", "None"),
    Removal(
        "sync-by-o-sync",
        "sync/builtin.rs",
        "Some(WriteThrough::DataAndMetadata)",
        "None",
    ),
    Removal(
        "sync-of-a-new-segment",
        "store/supply.rs",
        "segments.sync(handle, SyncKind::Full)",
        "Ok(())",
    ),
    Removal(
        "sync-of-a-new-control-file",
        "store/control_file.rs",
        "&bytes, 0, SyncKind::Full)",
        "&bytes, 0, SyncKind::Ordering)",
    ),
    Removal(
        "sync-of-the-first-control-copy",
        "store/control_file.rs",
        "COPY_OFFSETS[copy], SyncKind::Data)",
        "COPY_OFFSETS[copy], if copy == first { SyncKind::Ordering } else { SyncKind::Data })",
    ),
    Removal(
        "sync-of-the-second-control-copy",
        "store/control_file.rs",
        "COPY_OFFSETS[copy], SyncKind::Data)",
        "COPY_OFFSETS[copy], if copy == first { SyncKind::Data } else { SyncKind::Ordering })",
    ),
    Removal(
        "sync-of-a-padded-tail",
        "write/recover.rs",
        "segments.sync(&segments.open(number, OpenMode::WRITE)?, SyncKind::Data)?;",
    ),
    Removal(
        "sync-of-a-rewritten-tail",
        "write/recover.rs",
        "segments.sync(&handle, SyncKind::Data)",
        "Ok(())",
    ),
    Removal(
        "sync-of-a-copied-file",
        "store/copy.rs",
        'file.sync(SyncKind::Full).context("sync a copy", &path)',
        "Ok(())",
    ),
    # Syncs of directories.
    Removal(
        "dirsync-of-the-parent",
        "vfs/dir.rs",
        "self.vfs().sync_dir(&parent.path)",
        "io::Result::Ok(())",
    ),
    Removal("dirsync-at-open", "write/recover.rs", "segments.dir.sync()?;"),
    Removal(
        "dirsync-of-new-segments",
        "store/supply.rs",
        "self.segments.dir.sync()",
        "Ok::<(), Error>(())",
    ),
    Removal("dirsync-of-an-archive", "maintain/archive.rs", "archive.sync()?;"),
    Removal(
        "dirsync-as-a-copy-begins",
        "store/mod.rs",
        "OpenMode::CREATE)?; lock.dir.sync()",
        "OpenMode::CREATE)?; Ok(())",
    ),
    Removal("dirsync-of-copied-segments", "maintain/copy.rs", "to.sync()?;"),
    Removal(
        "dirsync-as-a-copy-ends",
        "store/mod.rs",
        "CONTROL)?; lock.dir.sync()",
        "CONTROL)?; Ok(())",
    ),
    Removal(
        "dirsync-of-a-redone-restore",
        "maintain/copy.rs",
        "to.sync().map(|()| end)",
        "Ok(end)",
    ),
    Removal("dirsync-of-mended-segments", "maintain/repair.rs", "dir.sync()?;"),
    Removal(
        "dirsync-of-what-repair-saves",
        "maintain/repair.rs",
        "saved.sync().map(|()| saved)",
        "Ok(saved)",
    ),
    # The barriers that stand in for a sync under a weak method.
    Removal("barrier-at-close", "write/mod.rs", ".and_then(|()| self.raise_barrier())"),
    Removal("barrier-when-idle", "write/background.rs", "log.raise_barrier()?;"),
    Removal(
        "barrier-at-a-checkpoint",
        "write/retention.rs",
        "self.raise_barrier()",
        "Ok(())",
    ),
    Removal(
        "barrier-before-archiving", "maintain/archive.rs", "self.log.raise_barrier()?;"
    ),
    Removal("barrier-before-a-backup", "maintain/copy.rs", "log.raise_barrier()?;"),
    # Recovery's checks, and stopping after a failure.
    Removal(
        "rewrite-of-the-tail",
        "write/recover.rs",
        "segments.write_at(&mut handle, [piece], segments.layout.file_offset(from))?;",
    ),
    Removal(
        "epoch-check",
        "read/scanner.rs",
        "!self.epoch.admits(&header, self.previous_epoch)",
        "false",
    ),
    Removal("rewrite-of-the-control-file", "write/start.rs", "store.confirm()?;"),
    Removal("lag-check", "read/verdict.rs", "header.claim > verdict.end", "false"),
    Removal("poisoning", "write/flush.rs", ".map_err(|error| self.fail(error))"),
    # Writing only to what is the log's own, and telling a replica of a loss.
    Removal("check-of-the-files", "write/writer.rs", "log.check_files_in_use()?;"),
    Removal("check-of-the-directory", "store/mod.rs", "self.dir.check_in_place()?;"),
    Removal(
        "copy-of-a-linked-control-file",
        "store/control_file.rs",
        "|| self.dir.is_linked(NAME)",
    ),
    Removal(
        "copy-of-a-linked-tail",
        "store/copy.rs",
        "dir.is_linked(&number.file_name())",
        "number.file_name().is_empty()",
    ),
    Removal(
        "removal-of-a-linked-spare",
        "store/supply.rs",
        "&& !segments.dir.is_linked(&spare.file_name())",
    ),
]
