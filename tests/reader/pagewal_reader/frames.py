"""Frames: their layout, their compression and the records within."""

import struct
from dataclasses import dataclass
from itertools import accumulate, pairwise

import lz4.block
import zstandard

from .errors import DamageError, require
from .features import KeyTable
from .records import MAX_LENGTH, Codec, Header, Kind

_SEALED_PREFIX = struct.Struct("<II16s")
_GCM_TAG_SIZE = 16


@dataclass(frozen=True)
class Seal:
    key_id: int
    salt: bytes


@dataclass(frozen=True)
class Frame:
    header: Header
    data_size: int
    seal: Seal | None
    prefix: bytes
    stored_body: bytes
    """If sealed, the ciphertext and the GCM tag."""


def _rule(header: Header, holds: bool, otherwise: str) -> None:
    require(holds, f"the record at {header.lsn:#x} is broken: {otherwise}")


def check_record(header: Header, payload: bytes, keys: KeyTable | None) -> Frame | None:
    """Apply the rules that need no key and no codec. Returns the frame, if it is one."""
    if keys and header.kind in (Kind.DATA, Kind.FRAME) and not header.sealed:
        _rule(header, header.lsn < keys.sealed_from, "it is not sealed")
    if header.kind != Kind.FRAME:
        return None
    prefix_size = _SEALED_PREFIX.size if header.sealed else 4
    body_size = len(payload) - prefix_size - (_GCM_TAG_SIZE if header.sealed else 0)
    lengths = header.count - 1
    _rule(header, body_size >= lengths, "its body is too short")
    data_size = int.from_bytes(payload[:4], "little")
    _rule(header, data_size <= (65536 if lengths else MAX_LENGTH), "too much data")
    _rule(header, body_size <= 3 * lengths + data_size, "its body is too long")
    seal = Seal(*_SEALED_PREFIX.unpack_from(payload)[1:]) if header.sealed else None
    return Frame(header, data_size, seal, payload[:prefix_size], payload[prefix_size:])


def split_body(frame: Frame, body: bytes) -> list[bytes]:
    """The records in a frame's body, once that is decrypted."""
    lengths, at = [], 0
    for _ in range(frame.header.count - 1):
        length, at = _length(frame.header, body, at)
        lengths.append(length)
    _rule(frame.header, sum(lengths) <= frame.data_size, "its lengths pass its size")
    try:
        data = _decompress(frame, body[at:])
    except (lz4.block.LZ4BlockError, zstandard.ZstdError) as error:
        raise DamageError(f"the frame at {frame.header.lsn:#x}: {error}") from error
    _rule(frame.header, len(data) == frame.data_size, "it decodes to another size")
    cuts = [0, *accumulate(lengths), len(data)]
    return [data[start:end] for start, end in pairwise(cuts)]


def _length(header: Header, body: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(body[at : at + 3]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DamageError(f"the frame at {header.lsn:#x} has a length with no end")


def _decompress(frame: Frame, packed: bytes) -> bytes:
    header, size = frame.header, frame.data_size
    if header.codec == Codec.NONE:
        return packed
    ratio = 255 if header.codec == Codec.LZ4 else 32768
    _rule(header, size <= ratio * len(packed), "it claims an impossible ratio")
    if header.codec == Codec.LZ4:
        return bytes(lz4.block.decompress(packed, uncompressed_size=size))
    stated = zstandard.get_frame_parameters(packed)
    _rule(header, stated.content_size == size, "it does not state its size")
    _rule(header, stated.dict_id == 0, "it uses a dictionary")
    return zstandard.ZstdDecompressor().decompress(packed, allow_extra_data=False)
