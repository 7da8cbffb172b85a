"""Records as they are stored: headers, checksums and epochs."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from crc32c import crc32c

from .errors import UnsupportedError
from .features import Feature
from .segments import Space

HEADER_SIZE = 24
EPOCH_OFFSET = 8
MAX_LENGTH = 1 << 30
_NO_CLAIM = 0xFFFFFFFF
_NOT_LAST, _NOT_FIRST, _SEALED = 0x100, 0x200, 0x1000
_FRAME_FIELDS = 0x00FF1FFF


class Kind(IntEnum):
    DATA = 1
    PADDING = 2
    FRAME = 3
    STAMP = 4


class Codec(IntEnum):
    NONE = 0
    LZ4 = 1
    ZSTD = 2


@dataclass(frozen=True)
class Header:
    lsn: int
    raw: bytes
    length: int
    tag: int
    epoch: int
    lag: int
    payload_checksum: int

    @property
    def end(self) -> int:
        return self.lsn + HEADER_SIZE + self.length

    @property
    def kind(self) -> int:
        return self.tag & 0xFF

    @property
    def starts_batch(self) -> bool:
        return not self.tag & _NOT_FIRST

    @property
    def ends_batch(self) -> bool:
        return not self.tag & _NOT_LAST

    @property
    def codec(self) -> int:
        return self.tag >> 10 & 3

    @property
    def sealed(self) -> bool:
        return bool(self.tag & _SEALED)

    @property
    def count(self) -> int:
        return (self.tag >> 16 & 0xFF) + 1

    @property
    def claim(self) -> int:
        """How far the log was durable at the append; 0 if it claims nothing."""
        return 0 if self.lag == _NO_CLAIM else self.lsn - self.lag

    def is_known(self) -> bool:
        """Whether the format defines this tag, with this length."""
        if self.kind == Kind.FRAME:
            return (
                not self.tag & ~_FRAME_FIELDS
                and self.codec in list(Codec)
                and self.length <= MAX_LENGTH + 40
            )
        if self.tag == Kind.STAMP:
            return self.length == 12
        is_data = self.tag & ~(_NOT_FIRST | _NOT_LAST) == Kind.DATA
        return (is_data or self.tag == Kind.PADDING) and self.length <= MAX_LENGTH

    def is_allowed_by(self, features: Feature) -> bool:
        if self.kind == Kind.STAMP:
            return Feature.TIMES in features
        if self.kind != Kind.FRAME:
            return True
        if self.sealed and Feature.ENCRYPTION not in features:
            return False
        if self.codec == Codec.NONE:
            return self.sealed or bool(features & (Feature.LZ4 | Feature.ZSTD))
        return (Feature.LZ4 if self.codec == Codec.LZ4 else Feature.ZSTD) in features


def checksummed_header(space: Space, lsn: int) -> Header | None:
    """The header at `lsn`, if its checksum passes and its epoch is not 0."""
    raw = space.read(lsn, HEADER_SIZE)
    if len(raw) < HEADER_SIZE:
        return None
    *fields, checksum = struct.unpack("<6I", raw)
    header = Header(lsn, raw, *fields)
    covered = struct.pack("<QQ", space.identity.log_id, lsn) + raw[:20]
    return header if header.epoch != 0 and checksum == crc32c(covered) else None


@dataclass(frozen=True)
class Store:
    """The valid records of a run of bytes."""

    space: Space
    features: Feature
    epoch_fits: Callable[[Header], bool]

    def header(self, lsn: int, least_epoch: int = 0) -> Header | None:
        """The header at `lsn` as a walk sees it, though its record may pass the limit."""
        header = checksummed_header(self.space, lsn)
        if header is None:
            return None
        if not header.is_known():
            raise UnsupportedError(f"the tag or length of the record at {lsn:#x}")
        if header.epoch < least_epoch or not self.epoch_fits(header):
            return None
        if not header.is_allowed_by(self.features):
            raise UnsupportedError(f"the record at {lsn:#x} needs an absent feature")
        return header

    def probe(self, lsn: int) -> Header | None:
        """The valid header at `lsn` as a search sees it."""
        try:
            header = self.header(lsn)
        except UnsupportedError:
            return None
        return header if header and header.end <= self.space.limit else None

    def payload(self, header: Header) -> bytes | None:
        """The payload, if it ends by the limit and its checksum passes."""
        if header.end > self.space.limit:
            return None
        payload = self.space.read(header.lsn + HEADER_SIZE, header.length)
        return payload if crc32c(payload) == header.payload_checksum else None

    def walk(self, lsn: int, in_batch: bool = False) -> Iterator[tuple[Header, bytes]]:
        """Records and payloads, until one is invalid or out of place in its batch."""
        epoch = 0
        while header := self.header(lsn, epoch):
            payload = self.payload(header)
            if payload is None or header.starts_batch == in_batch:
                return
            yield header, payload
            lsn, epoch, in_batch = header.end, header.epoch, not header.ends_batch

    def search(self, start: int, epoch: int) -> Iterator[Header]:
        """The valid headers of an epoch, going on from the end of each."""
        for hit in self.space.find(struct.pack("<I", epoch), start + EPOCH_OFFSET):
            lsn = hit - EPOCH_OFFSET
            if lsn >= start and (header := self.probe(lsn)):
                yield header
                start = header.end
