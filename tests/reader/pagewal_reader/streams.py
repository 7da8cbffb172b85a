"""The streams of a log: a save, and the steps since."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .errors import ReadError
from .features import Feature
from .log import Log
from .stream_records import MAX_INDEX, Op, StreamRecord, parse_records


@dataclass(frozen=True)
class Entry:
    lsn: int
    data: bytes | None = field(repr=False)
    """None if its batch starts below the checkpoint. No such entry is given out."""


@dataclass
class Stream:
    trimmed: int = 0
    first: int = 0
    entries: list[Entry] = field(default_factory=list)
    values: dict[bytes, bytes] = field(default_factory=dict)

    @property
    def end(self) -> int:
        return self.first + len(self.entries)

    def takes(self, index: int) -> bool:
        """Whether a push at `index` is in order."""
        return self.first <= index and (index <= self.end or not self.entries)

    def push(self, index: int, entry: Entry) -> None:
        self.cut(index)
        if not self.entries:
            self.first = index
        self.entries.append(entry)

    def cut(self, index: int) -> None:
        del self.entries[max(index - self.first, 0) :]
        if not self.entries:
            self.first = self.trimmed

    def trim(self, index: int) -> None:
        del self.entries[: max(index - self.first, 0)]
        self.trimmed = max(self.trimmed, index)
        self.first = max(self.first, index) if self.entries else self.trimmed


@dataclass(frozen=True)
class Index:
    streams: dict[int, Stream]
    incomplete: set[int]


@dataclass(frozen=True)
class Save:
    start: int
    floor: int
    parts: list[StreamRecord]
    end: StreamRecord


class Streams:
    """Opening reads every record from the checkpoint on, and keeps it in memory."""

    def __init__(self, log: Log) -> None:
        if Feature.STREAMS not in log.layout.features.required:
            raise ReadError("it is no log of streams")
        self._log = log
        self._records = {r.lsn: r for r in parse_records(log.records(log.checkpoint))}
        self.saves = list(self._whole_saves())

    def hinted(self) -> Save | None:
        """The whole save that the checkpoint's note names."""
        note = self._log.note()
        named = (s for s in self.saves if s.start.to_bytes(8, "little") == note)
        return next(named, None)

    def index(self, save: Save | None = None) -> Index:
        """The streams at the end, by way of `save`, or the hinted one, or the last."""
        steps = [record for record in self._records.values() if record.is_step]
        if not self.saves:
            streams: dict[int, Stream] = {}
            for step in steps:
                _apply_without_save(streams, step)
            return Index(streams, set(streams))
        save = save or self.hinted() or self.saves[-1]
        streams, as_of = self._load(save)
        for step in steps:
            if step.lsn >= as_of.get(step.numbers[0], save.start):
                _apply(streams, step)
        incomplete = set()
        for stream_id, stream in streams.items():
            entries = enumerate(stream.entries, stream.first)
            if lost := [index for index, entry in entries if entry.data is None]:
                stream.trim(lost[-1] + 1)
                incomplete.add(stream_id)
        return Index(streams, incomplete)

    def _whole_saves(self) -> Iterator[Save]:
        parts: list[StreamRecord] = []
        lowest = self._log.checkpoint
        for record in self._records.values():
            if record.op == Op.END_OF_SAVE:
                start, floor = record.numbers
                if lowest <= start <= record.lsn:
                    own = [part for part in parts if part.lsn >= start]
                    yield Save(start, floor, own, record)
                parts, lowest = [], record.lsn + 1
            elif not record.is_step:
                parts.append(record)

    def _load(self, save: Save) -> tuple[dict[int, Stream], dict[int, int]]:
        """The saved streams, and the `as_of` of those and of the absent ones."""
        header = self._log.layout.store.probe(save.start)
        save.end.rule(bool(header and header.starts_batch), "it starts at no boundary")
        save.end.rule(save.floor <= save.start, "its floor is above its start")
        streams: dict[int, Stream] = {}
        as_of: dict[int, int] = {}
        for part in save.parts:
            stream_id = part.numbers[0]
            if part.op in (Op.SAVED_STREAM, Op.SAVED_ABSENCE):
                part.rule(stream_id not in as_of, "its stream is saved twice")
                part.rule(save.start <= part.numbers[1] <= part.lsn, "a bad as_of")
                as_of[stream_id] = part.numbers[1]
                if part.op == Op.SAVED_STREAM:
                    streams[stream_id] = Stream(part.numbers[2], part.numbers[3])
                continue
            part.rule(stream_id in streams, "it follows no saved stream")
            stream = streams[stream_id]
            if part.op == Op.SAVED_VALUE:
                stream.values.update([part.key_and_value()])
                continue
            for lsn, length, batch_start in part.locations():
                part.rule(lsn < as_of[stream_id], "an entry is not below as_of")
                part.rule(save.floor <= batch_start, "an entry is below the floor")
                part.rule(stream.end <= MAX_INDEX, "an index is too high")
                data = None
                if batch_start >= self._log.checkpoint:
                    data = self._entry(part, lsn, batch_start, stream.end)
                    part.rule(len(data) == length, f"a wrong length for {lsn:#x}")
                stream.entries.append(Entry(lsn, data))
        save.end.rule(
            all(s.entries or s.first == s.trimmed for s in streams.values()),
            "an empty stream is not at its trim point",
        )
        return streams, as_of

    def _entry(self, part: StreamRecord, lsn: int, batch: int, index: int) -> bytes:
        """The bytes of the push or copy that a saved location names."""
        found = self._records.get(lsn, part)
        part.rule(
            found.op in (Op.PUSH, Op.COPY)
            and found.numbers == (part.numbers[0], index)
            and found.batch_start == batch,
            f"entry {index} is not at {lsn:#x}, in a batch from {batch:#x}",
        )
        return found.rest


def _apply(streams: dict[int, Stream], step: StreamRecord) -> None:
    stream_id, index = step.numbers[0], step.numbers[-1]
    if step.op in (Op.PUSH, Op.PUT, Op.TRIM):
        streams.setdefault(stream_id, Stream())
    if (stream := streams.get(stream_id)) is None:
        return
    match step.op:
        case Op.PUSH:
            step.rule(stream.takes(index), "its index is out of order")
            stream.push(index, Entry(step.lsn, step.rest))
        case Op.PUT:
            stream.values.update([step.key_and_value()])
        case Op.DELETE:
            stream.values.pop(step.rest, None)
        case Op.CUT:
            stream.cut(index)
        case Op.TRIM:
            stream.trim(index)
        case Op.REMOVE:
            del streams[stream_id]
        case Op.COPY if stream.first <= index < stream.end:
            at = index - stream.first
            step.rule(stream.entries[at].data in (None, step.rest), "its bytes differ")
            stream.entries[at] = Entry(step.lsn, step.rest)


def _apply_without_save(streams: dict[int, Stream], step: StreamRecord) -> None:
    stream_id, index = step.numbers[0], step.numbers[-1]
    stream = streams.get(stream_id, Stream())
    extends = index >= stream.end and stream.takes(index)
    if step.op == Op.PUSH or (step.op == Op.COPY and extends):
        if not stream.takes(index):
            stream.entries, stream.trimmed = [], min(stream.trimmed, index)
        stream.push(index, Entry(step.lsn, step.rest))
        streams[stream_id] = stream
    else:
        _apply(streams, step)
