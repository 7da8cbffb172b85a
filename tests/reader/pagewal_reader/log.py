"""A log, a backup or an archive, as the records that its user appended."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .control import Slot
from .crypto import Keyring
from .directory import survey
from .errors import DamageError, ReadError, require
from .frames import Frame, Seal, check_record, split_body
from .records import Header, Kind


@dataclass(frozen=True)
class Record:
    lsn: int
    end: int
    ends_batch: bool
    data: bytes


@dataclass(frozen=True)
class Stamp:
    lsn: int
    end: int
    time: int
    """Nanoseconds since 1970."""
    held: bool


class Log:
    """Opening finds the end, and proves the given keys and the note."""

    def __init__(self, directory: Path, keys: Mapping[int, bytes]) -> None:
        self.layout = layout = survey(directory)
        self._keyring = Keyring(layout.store.space.identity, layout.features.keys, keys)
        seal = layout.control.note_seal if layout.control else None
        if seal and seal.key_id in keys:
            self.note()

    @property
    def checkpoint(self) -> int:
        """Where replay starts: in an archive, at its first boundary."""
        control = self.layout.control
        return control.checkpoint if control else self.layout.first

    @property
    def slots(self) -> Mapping[str, Slot]:
        return self.layout.control.slots if self.layout.control else {}

    def note(self) -> bytes:
        """The checkpoint's note, decrypted."""
        return self._keyring.note(self.layout.control) if self.layout.control else b""

    def key_ids(self) -> set[int]:
        """The keys that it takes to read everything."""
        table, control = self.layout.features.keys, self.layout.control
        ids = table.needed_from(self.layout.first) if table else set()
        if control and control.note_seal:
            ids.add(control.note_seal.key_id)
        return ids

    def records(self, start: int | None = None) -> Iterator[Record]:
        """Every record from the one at `start`, or else the first, to the end."""
        start = self.layout.first if start is None else start
        for header, payload, frame in self._walk(*self._seek(start)):
            if header.kind == Kind.DATA:
                yield Record(header.lsn, header.end, header.ends_batch, payload)
            elif frame:
                yield from (r for r in self._unpack(frame) if r.lsn >= start)

    def stamps(self) -> Iterator[Stamp]:
        """Every time stamp. It takes no key."""
        previous_epoch = previous_time = 0
        for header, payload, _ in self._walk(self.layout.first, in_batch=False):
            if header.kind == Kind.STAMP:
                time, flags = struct.unpack("<QI", payload)
                # Only a shared epoch shows that two stamps share a history.
                require(
                    header.epoch != previous_epoch or time >= previous_time,
                    f"time falls at {header.lsn:#x}",
                )
                previous_epoch, previous_time = header.epoch, time
                yield Stamp(header.lsn, header.end, time, bool(flags & 1))

    def _seek(self, lsn: int) -> tuple[int, bool]:
        """Where the record at `lsn` is stored, and whether a batch is open there."""
        layout = self.layout
        held = layout.control.held if layout.control else []
        if lsn in (layout.first, self.checkpoint, layout.end, *held):
            return lsn, False
        if layout.first < lsn < layout.end:
            if header := layout.store.header(lsn):
                return lsn, not header.starts_batch
            for back in range(1, min(255, lsn - layout.first) + 1):
                header = layout.store.probe(lsn - back)
                if header and header.count > back:
                    return header.lsn, not header.starts_batch
        raise ReadError(f"no record starts at {lsn:#x}")

    def _walk(
        self, lsn: int, in_batch: bool
    ) -> Iterator[tuple[Header, bytes, Frame | None]]:
        """What is stored from `lsn` to the end, all of which must be valid."""
        end = self.layout.end
        if lsn == end:
            return
        batch_seal: Seal | None = None
        for header, payload in self.layout.store.walk(lsn, in_batch):
            frame = check_record(header, payload, self.layout.features.keys)
            seal = frame.seal if frame else None
            require(batch_seal in (None, seal), f"a batch's seal changes at {lsn:#x}")
            require(
                header.end < end or (header.end == end and header.ends_batch),
                f"the batch of the record at {lsn:#x} passes the end",
            )
            yield header, payload, frame
            lsn, batch_seal = header.end, None if header.ends_batch else seal
            if lsn == end:
                return
        raise DamageError(f"the record at {lsn:#x} is bad")

    def _unpack(self, frame: Frame) -> Iterator[Record]:
        header = frame.header
        *others, last = split_body(frame, self._keyring.frame_body(frame))
        for lsn, data in enumerate(others, header.lsn):
            yield Record(lsn, lsn + 1, False, data)
        yield Record(header.lsn + len(others), header.end, header.ends_batch, last)
