"""The feature bits and extensions that end a block of version 2."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntFlag
from itertools import pairwise

from .errors import UnsupportedError, require

KEYS_TAG, NOTE_SEAL_TAG, LATEST_TIME_TAG, SLOT_LIMITS_TAG = 1, 2, 3, 4
_KEY_ENTRY = struct.Struct("<IQ8s")


class Feature(IntFlag):
    """The required bits."""

    NONE = 0
    ALWAYS = 1
    LZ4 = 2
    ZSTD = 4
    ENCRYPTION = 8
    TIMES = 16
    STREAMS = 32
    SLOT_LIMITS = 64
    MIRROR = 128


@dataclass(frozen=True)
class KeyEntry:
    key_id: int
    start: int
    check: bytes


@dataclass(frozen=True)
class KeyTable:
    """Extension 1."""

    plain_until: int
    entries: tuple[KeyEntry, ...]

    @property
    def sealed_from(self) -> int:
        return min(self.plain_until, self.entries[0].start)

    def names(self, key_id: int) -> bool:
        return any(entry.key_id == key_id for entry in self.entries)

    def needed_from(self, lsn: int) -> set[int]:
        """The ids of the last entry and of those that cover anything from `lsn` on."""
        return {self.entries[-1].key_id} | {
            entry.key_id
            for entry, following in pairwise(self.entries)
            if following.start > max(entry.start, lsn)
        }


@dataclass(frozen=True)
class Features:
    required: Feature = Feature.NONE
    keys: KeyTable | None = None
    extensions: dict[int, bytes] = field(default_factory=dict)

    def followed_by(self, later: "Features") -> "Features":
        """Those of an archive that has one more header."""
        keys = self.keys or later.keys
        if self.keys and later.keys:
            start = later.keys.entries[0].start
            kept = tuple(entry for entry in self.keys.entries if entry.start < start)
            keys = KeyTable(self.keys.plain_until, kept + later.keys.entries)
        return Features(self.required | later.required, keys)


def parse_features(block: bytes) -> Features:
    (bits,) = struct.unpack_from("<Q", block, 2800)
    if bits & ~sum(Feature) or not bits & Feature.ALWAYS:
        raise UnsupportedError(f"required features {bits:#x}")
    required = Feature(bits)
    extensions = dict(_extensions(block[2816:]))
    keys = extensions.get(KEYS_TAG)
    require(
        (keys is not None) == (Feature.ENCRYPTION in required),
        "the encryption bit and the key entries disagree",
    )
    return Features(required, None if keys is None else _key_table(keys), extensions)


def _extensions(area: bytes) -> Iterator[tuple[int, bytes]]:
    previous = 0
    while len(area) >= 4:
        tag, length = struct.unpack_from("<HH", area)
        if tag == 0:
            return
        require(tag > previous, "extension tags do not ascend")
        require(4 + length <= len(area), "an extension passes the end of its block")
        yield tag, area[4 : 4 + length]
        previous, area = tag, area[4 + length :]


def _key_table(raw: bytes) -> KeyTable:
    count, rest = divmod(len(raw) - 8, _KEY_ENTRY.size)
    require(1 <= count <= 32 and rest == 0, "the key entries have a bad length")
    entries = tuple(KeyEntry(*fields) for fields in _KEY_ENTRY.iter_unpack(raw[8:]))
    require(
        all(a.start <= b.start for a, b in pairwise(entries)),
        "the start of a key entry falls",
    )
    return KeyTable(int.from_bytes(raw[:8], "little"), entries)
