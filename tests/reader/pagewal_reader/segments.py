"""Segment files, and the one run of bytes that they hold."""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .blocks import BLOCK_SIZE, Identity, parse_block
from .errors import UnsupportedError, require
from .features import Features

_NAME = re.compile(r"[0-9a-f]{16}\.wal")
_SEARCH_STEP = 1 << 20


@dataclass(frozen=True)
class ArchiveStamp:
    epoch: int
    history: int
    boundary: int


@dataclass(frozen=True)
class Segment:
    path: Path
    number: int
    identity: Identity
    features: Features
    stamp: ArchiveStamp | None


def list_segments(directory: Path) -> dict[int, Path]:
    """The segment files by number, in rising order."""
    named = (path for path in sorted(directory.iterdir()) if _NAME.fullmatch(path.name))
    return {number: path for path in named if (number := int(path.stem, 16)) < 1 << 44}


def read_segment(path: Path, expected: Identity | None) -> Segment:
    """Check a segment's size and header; with no `expected`, against themselves."""
    if expected:
        _check_size(path, expected)
    with path.open("rb") as file:
        block = file.read(BLOCK_SIZE)
    identity, features = parse_block(block, b"pagewalS")
    number, flags, epoch, history, boundary = struct.unpack_from("<QIIQQ", block, 32)
    if flags > 1:
        raise UnsupportedError(f"{path.name} has flags {flags:#x}")
    require(expected in (None, identity), f"{path.name} is another log's")
    _check_size(path, identity)
    require(number == int(path.stem, 16), f"{path.name} holds segment {number:#x}")
    stamp = None
    if flags:
        require(
            epoch != 0 and boundary >= number * identity.segment_size,
            f"{path.name} has a bad stamp",
        )
        stamp = ArchiveStamp(epoch, history, boundary)
    return Segment(path, number, identity, features, stamp)


def _check_size(path: Path, identity: Identity) -> None:
    size = identity.page_size + identity.segment_size
    require(path.stat().st_size == size, f"{path.name} has the wrong size")


class Space:
    """The bytes of consecutive segments, addressed by LSN."""

    def __init__(self, identity: Identity, first: int, paths: Sequence[Path]) -> None:
        self.identity = identity
        self.limit = (first + len(paths)) * identity.segment_size
        self._paths = dict(enumerate(paths, first))

    def locate(self, lsn: int) -> tuple[Path, int]:
        """The file and offset of a byte."""
        number, within = divmod(lsn, self.identity.segment_size)
        return self._paths[number], self.identity.page_size + within

    def read(self, lsn: int, length: int) -> bytes:
        """`length` bytes from `lsn`, or fewer at the limit."""
        end = min(lsn + length, self.limit)
        pieces = []
        while lsn < end:
            path, offset = self.locate(lsn)
            with path.open("rb") as file:
                file.seek(offset)
                pieces.append(file.read(end - lsn))
            require(bool(pieces[-1]), f"{path.name} is cut short")
            lsn += len(pieces[-1])
        return b"".join(pieces)

    def find(self, needle: bytes, start: int) -> Iterator[int]:
        """Every LSN from `start` on where `needle` begins."""
        for base in range(start, self.limit, _SEARCH_STEP):
            window = self.read(base, _SEARCH_STEP + len(needle) - 1)
            at = -1
            while (at := window.find(needle, at + 1)) >= 0:
                yield base + at
