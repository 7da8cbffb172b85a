"""What a control block and a segment header have in common."""

import struct
from dataclasses import dataclass

from crc32c import crc32c

from .errors import UnsupportedError, require
from .features import Features, parse_features

BLOCK_SIZE = 4096


@dataclass(frozen=True)
class Identity:
    """The fields that are the same in every block of a log."""

    log_id: int
    page_size: int
    segment_size: int


def is_power_of_two(value: int, lowest: int, highest: int) -> bool:
    return lowest <= value <= highest and value.bit_count() == 1


def parse_block(block: bytes, magic: bytes) -> tuple[Identity, Features]:
    require(len(block) == BLOCK_SIZE and block.startswith(magic), "bad magic")
    checksum, version, *fields = struct.unpack_from("<IIQII", block, 8)
    require(checksum == crc32c(block[12:]), "a block fails its checksum")
    if version not in (1, 2):
        raise UnsupportedError(f"format version {version}")
    features = parse_features(block) if version == 2 else Features()
    identity = Identity(*fields)
    require(is_power_of_two(identity.page_size, 1 << 12, 1 << 16), "bad page size")
    require(
        is_power_of_two(identity.segment_size, 1 << 16, 1 << 30), "bad segment size"
    )
    return identity, features
