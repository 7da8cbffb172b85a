"""The records of a log of streams: steps, and the parts of saves."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from .errors import DamageError, require
from .log import Record

MAX_INDEX = (1 << 63) - 1
_ANY, _LSN, _KEY, _VALUE = (1 << 64) - 1, 1 << 60, 4096, 1 << 20


class Op(IntEnum):
    PUSH = 1
    PUT = 2
    DELETE = 3
    CUT = 4
    TRIM = 5
    REMOVE = 6
    COPY = 7
    SAVED_STREAM = 8
    SAVED_LOCATIONS = 9
    SAVED_VALUE = 10
    SAVED_ABSENCE = 11
    END_OF_SAVE = 12


# The most that each number may be, and then the most bytes that may follow.
_LIMITS = {
    Op.PUSH: (_ANY, MAX_INDEX, _ANY),
    Op.PUT: (_ANY, _KEY, _ANY),
    Op.DELETE: (_ANY, _KEY),
    Op.CUT: (_ANY, _ANY, 0),
    Op.TRIM: (_ANY, MAX_INDEX + 1, 0),
    Op.REMOVE: (_ANY, 0),
    Op.COPY: (_ANY, MAX_INDEX, _ANY),
    Op.SAVED_STREAM: (_ANY, _LSN, MAX_INDEX + 1, MAX_INDEX + 1, 0),
    Op.SAVED_LOCATIONS: (_ANY, _ANY),
    Op.SAVED_VALUE: (_ANY, _KEY, _ANY),
    Op.SAVED_ABSENCE: (_ANY, _LSN, 0),
    Op.END_OF_SAVE: (_LSN, _LSN, 0),
}


@dataclass(frozen=True)
class StreamRecord:
    lsn: int
    batch_start: int
    op: Op
    numbers: tuple[int, ...]
    rest: bytes

    @property
    def is_step(self) -> bool:
        return self.op <= Op.COPY

    def rule(self, holds: bool, otherwise: str) -> None:
        require(holds, f"the {self.op.name} at {self.lsn:#x}: {otherwise}")

    def key_and_value(self) -> tuple[bytes, bytes]:
        return self.rest[: self.numbers[1]], self.rest[self.numbers[1] :]

    def locations(self) -> Iterator[tuple[int, int, int]]:
        """The LSN, the length and the batch's start of each entry."""
        lsn = at = 0
        while at < len(self.rest):
            (step, length, back), at = _numbers(self.lsn, self.rest, at, 3)
            lsn += -(step // 2 + 1) if step % 2 else step // 2
            self.rule(back <= lsn <= _LSN, "a location is outside any log")
            yield lsn, length, lsn - back


def parse_records(records: Iterable[Record]) -> Iterator[StreamRecord]:
    """`records` must start with the first of a batch."""
    batch_start, in_batch = 0, False
    for record in records:
        if not in_batch:
            batch_start = record.lsn
        in_batch = not record.ends_batch
        yield _parse(record.lsn, batch_start, record.data)


def _parse(lsn: int, batch_start: int, data: bytes) -> StreamRecord:
    require(bool(data) and data[0] in _LIMITS, f"the record at {lsn:#x} has no kind")
    op = Op(data[0])
    numbers, at = _numbers(lsn, data, 1, len(_LIMITS[op]) - 1)
    record = StreamRecord(lsn, batch_start, op, numbers, data[at:])
    for found, limit in zip((*numbers, len(record.rest)), _LIMITS[op], strict=True):
        record.rule(found <= limit, "a number is too high, or bytes are left over")
    if op in (Op.PUT, Op.SAVED_VALUE):
        record.rule(0 <= len(record.rest) - numbers[1] <= _VALUE, "a bad length")
    elif op == Op.SAVED_STREAM:
        record.rule(numbers[2] <= numbers[3], "it starts below its trim point")
    elif op == Op.SAVED_LOCATIONS:
        list(record.locations())
    return record


def _numbers(lsn: int, data: bytes, at: int, count: int) -> tuple[tuple[int, ...], int]:
    values = []
    for _ in range(count):
        value = 0
        for index, byte in enumerate(data[at : at + 10]):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                break
        else:
            raise DamageError(f"the record at {lsn:#x} has a number with no end")
        require(value <= _ANY, f"the record at {lsn:#x} has too high a number")
        values.append(value)
        at += index + 1
    return tuple(values), at
