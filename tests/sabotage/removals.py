"""The safeguards to take out of src/, one at a time."""

from typing import NamedTuple


class Removal(NamedTuple):
    """Replaces `old`, which must occur once in the file, however it is wrapped."""

    name: str
    file: str
    old: str
    new: str = ""


REMOVALS = [
    # Syncs of files.
    Removal(
        "sync-of-a-lone-write",
        "flush/calls.rs",
        "method.sync_write(&*handle.file, self.blocks_of(bytes))",
        "Ok(())",
    ),
    Removal(
        "sync-of-earlier-writes",
        "flush/planner.rs",
        "will_sync && to == end && follows_sync",
        "will_sync && to == end",
    ),
    Removal(
        "sync-of-a-whole-file",
        "flush/calls.rs",
        "method.sync_all(&*segment.plain.file)",
        "Ok(())",
    ),
    Removal(
        "sync-before-the-next-segment",
        "flush/planner.rs",
        "self.next(tail, Goal::Settle).or(Some(Step::Enter(number)))",
        "Some(Step::Enter(number))",
    ),
    Removal(
        "sync-behind-a-weak-method",
        "flush/calls.rs",
        "segments.sync(&segment.plain, SyncKind::Data)?",
        "()",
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
        "space/supply.rs",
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
        "recovery.rs",
        "source.files.sync(&handle, SyncKind::Data)?; handle.file.drop_cache();",
        "handle.file.drop_cache();",
    ),
    Removal(
        "sync-of-a-rewritten-tail",
        "recovery.rs",
        "} source.files.sync(&handle, SyncKind::Data)",
        "} Ok(())",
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
    Removal("dirsync-at-open", "recovery.rs", "source.files.dir.sync()?;"),
    Removal(
        "dirsync-of-new-segments",
        "space/supply.rs",
        "self.segments.dir.sync()",
        "Ok::<(), Error>(())",
    ),
    Removal("dirsync-of-an-archive", "maintain/archive.rs", "archive.sync()?;"),
    Removal(
        "dirsync-as-a-copy-begins",
        "store/locked.rs",
        "OpenMode::CREATE)?; lock.dir.sync()",
        "OpenMode::CREATE)?; Ok(())",
    ),
    Removal("dirsync-of-copied-segments", "maintain/copy.rs", "to.sync()?;"),
    Removal(
        "dirsync-as-a-copy-ends",
        "store/locked.rs",
        "CONTROL)?; lock.dir.sync()",
        "CONTROL)?; Ok(())",
    ),
    Removal(
        "dirsync-of-a-redone-restore",
        "maintain/copy.rs",
        "to.sync().map(|()| end)",
        "Ok(end)",
    ),
    Removal(
        "dirsync-of-mended-segments",
        "maintain/carry_out.rs",
        "self.replace(number, true, end)?; } } self.dir().sync()",
        "self.replace(number, true, end)?; } } Ok(())",
    ),
    Removal(
        "dirsync-of-what-repair-saves",
        "maintain/carry_out.rs",
        "})?; saved.sync()",
        "})?; Ok(())",
    ),
    # The real syncs that stand behind a weak method.
    Removal(
        "settle-at-close", "engine/close.rs", ".and_then(|()| self.flusher.settle())"
    ),
    Removal("settle-when-idle", "engine/background.rs", "self.flusher.settle()?;"),
    Removal(
        "settle-at-a-checkpoint", "engine/lookup.rs", "self.flusher.settle()", "Ok(())"
    ),
    Removal("settle-before-archiving", "maintain/archive.rs", "self.log.settle()?;"),
    Removal("settle-before-a-backup", "maintain/copy.rs", "flusher.settle()?;"),
    # Recovery's checks, and stopping after a failure.
    Removal(
        "rewrite-of-the-tail",
        "recovery.rs",
        "source.files.write_at(&mut handle, [piece], source.files.layout.file_offset(from))?;",
    ),
    Removal(
        "epoch-check",
        "read/scanner.rs",
        "!self.epoch.admits(&header, self.previous_epoch)",
        "false",
    ),
    Removal("rewrite-of-the-control-file", "engine/open.rs", "store.confirm()?;"),
    Removal("lag-check", "read/verdict.rs", "header.claim > verdict.end", "false"),
    Removal("poisoning", "progress.rs", ".map_err(|error| self.fail(error))"),
    # Overlapping rounds, the ring as a source, and the page cache.
    Removal(
        "overlap-order-of-landing",
        "flush/flights.rs",
        "let end = queue.flights.drain(..count).map(|flight| flight.end).max();",
        "let end = queue.flights.iter().filter(|f| f.is_finished).map(|f| f.end).max();"
        "queue.flights.drain(..count);",
    ),
    Removal(
        "overlap-wait-before-a-write",
        "flush/output.rs",
        "self.flights.wait_for(Which::Writing)?; self.reach(Goal::Write(end))",
        "self.reach(Goal::Write(end))",
    ),
    Removal(
        "overlap-wait-before-a-sync",
        "flush/flights.rs",
        "flight.writes || which == Which::All",
        "flight.writes && which == Which::Writing",
    ),
    Removal(
        "ring-check-of-the-lap",
        "ring/mod.rs",
        "&& self.head().since(lsn) <= self.size()",
    ),
    Removal(
        "cache-not-beside-direct-writes",
        "store/segments.rs",
        "_ if self.is_direct() => self.direct_from.get(),",
    ),
    Removal(
        "cache-for-every-later-write",
        "flush/device.rs",
        "self.segment = Some(segment);",
    ),
    # Writing only to what is the log's own, and telling a replica of a loss.
    Removal(
        "check-of-the-files",
        "custody.rs",
        "now.as_micros() as u64 >= self.due.load(Relaxed)",
        "false",
    ),
    Removal("check-of-the-directory", "store/locked.rs", "self.dir.check_in_place()?;"),
    Removal(
        "copy-of-a-linked-control-file",
        "store/control_file.rs",
        "|| self.dir.is_linked(T::NAME)",
    ),
    Removal(
        "copy-of-a-linked-tail",
        "store/copy.rs",
        "dir.is_linked(&number.file_name())",
        "number.file_name().is_empty()",
    ),
    Removal(
        "removal-of-a-linked-spare",
        "space/supply.rs",
        "&& !dir.is_unfit_for_reuse(&spare.file_name())",
    ),
    # Format 2.
    Removal(
        "sync-of-erased-zeros",
        "space/erase.rs",
        "files.sync(&handle, SyncKind::Data)",
        "Ok(())",
    ),
    Removal(
        "poisoning-by-a-failed-erasure",
        "space/spares.rs",
        "self.failure.set(error.clone())",
        "error",
    ),
    Removal(
        "erasing-not-through-a-link",
        "space/erase.rs",
        "files.dir.is_linked(&number.file_name())",
        "false",
    ),
    Removal(
        "check-of-a-key",
        "codec/keyring.rs",
        "entry.id == id && entry.check != check",
        "entry.id == id && entry.check != entry.check",
    ),
    Removal(
        "fresh-segment-for-a-feature",
        "engine/start.rs",
        "if needs_fresh_segment {",
        "if false {",
    ),
    # Giving space back, and cutting an open log.
    Removal(
        "lowering-the-highest-segment-first",
        "space/keeper.rs",
        "self.files.close_past(highest);",
        "self.files.close_past(highest); self.supply.give_back_past(highest);",
    ),
    Removal(
        "error-for-a-dropped-flush",
        "engine/close.rs",
        "self.progress.cut_at(end);",
    ),
    # Sources that a repair must not believe.
    Removal(
        "stale-source-past-its-proof",
        "maintain/weave.rs",
        "header.lsn < cursor.trusted_until && is_proven",
        "header.lsn < cursor.trusted_until && (is_proven || true)",
    ),
    Removal(
        "stale-source-that-disagrees",
        "maintain/weave.rs",
        "Some(found) if self.counts(copy, &found) =>",
        "Some(found) if false =>",
    ),
    Removal(
        "stale-source-of-another-history",
        "maintain/sources.rs",
        "|(own, other)| own != other",
        "|_| false",
    ),
    Removal(
        "stale-source-of-no-known-history",
        "maintain/repair.rs",
        "keeps_history: true",
        "keeps_history: false",
    ),
    Removal(
        "stale-source-that-nothing-bears-out",
        "maintain/weave.rs",
        "self.cursors[giver].lone.get_or_insert(header.lsn);",
    ),
    # A mirror.
    Removal(
        "mirror-alone-before-acknowledging",
        "mirror/table.rs",
        "!matches!(self, Phase::Parting(_) | Phase::Stopped(_))",
        "!matches!(self, Phase::Stopped(_))",
    ),
    Removal(
        "mirror-missing-half-may-be-ahead",
        "mirror/table.rs",
        "[Some(_), None] => Ruling::Missing(1),",
        "[Some(_), None] => Ruling::Leads(0),",
    ),
    Removal(
        "mirror-sync-of-a-copied-file",
        "mirror/copier.rs",
        "self.to.files.sync(&handle, SyncKind::Full).map(|()| false)",
        "Ok(false)",
    ),
    Removal(
        "mirror-dirsync-of-the-halves",
        "mirror/device.rs",
        "link.dir().vfs().sync_dir(&link.dir().path)",
        "Ok(())",
    ),
    # Streams.
    Removal(
        "streams-flush-before-a-checkpoint",
        "streams/reclaimer.rs",
        "flusher.flush_now(progress.head())?;",
    ),
    Removal(
        "streams-keeping-the-last-save",
        "streams/reclaimer.rs",
        "floor.min(self.last_save)",
        "floor",
    ),
    Removal(
        "streams-copy-of-a-cut-entry",
        "streams/gate.rs",
        "if !locked.of(id).slot.stream.as_ref().is_some_and(is_current) {",
        "if !locked.of(id).slot.stream.as_ref().is_some_and(is_current) && false {",
    ),
    Removal(
        "streams-steps-within-a-save",
        "streams/replay.rs",
        "|&as_of| location.lsn >= as_of",
        "|_| false",
    ),
    Removal(
        "streams-room-to-empty",
        "streams/reserve.rs",
        "shares[claim as usize..]",
        "shares[4..]",
    ),
    Removal(
        "reuse-beside-a-reader",
        "space/supply.rs",
        "!self.source.is_being_cached(spare)",
        "(!self.source.is_being_cached(spare) || true)",
    ),
]
