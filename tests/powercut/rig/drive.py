"""A drive with a volatile write cache, served as a single file.

Writes, discards and write-zeroes stay pending until the next flush. A cut keeps what
was flushed, and any subset of the pending block writes.
"""

import errno
import stat
import struct

from .fuse import BLOCK, FOREVER, ZEROING, Coin, Op, Reply, Volatile, attributes

ZERO = bytes(BLOCK)

Blocks = dict[int, bytes]  # By number. An absent block is zero.


class Drive(Volatile[Blocks]):
    def __init__(self, image: Blocks, size: int) -> None:
        super().__init__(size)
        self.flushed, self.visible = dict(image), dict(image)
        self.pending: list[tuple[int, bytes]] = []

    def snapshot(self, survives: Coin) -> Blocks:
        return self.flushed | dict(write for write in self.pending if survives())

    def store(self, number: int, data: bytes) -> None:
        self.visible[number] = data = ZERO if data == ZERO else data
        self.pending.append((number, data))

    def answer(self, opcode: int, inode: int, body: memoryview) -> Reply:
        match opcode:
            case Op.READ | Op.WRITE | Op.FALLOCATE:
                return self.transfer(opcode, body)
            case Op.FSYNC:
                self.begin_flush()
                self.flushed.update(self.pending)
                self.pending.clear()
                return b""
            case Op.GETATTR:
                valid = struct.pack("Q8x", FOREVER)
                return valid + attributes(inode, self.size, stat.S_IFREG)
        return super().answer(opcode, inode, body)

    def transfer(self, opcode: int, body: memoryview) -> Reply:
        layout = "QQ" if opcode == Op.FALLOCATE else "QI"
        offset, length = struct.unpack_from(layout, body, 8)
        if offset % BLOCK or length % BLOCK or offset + length > self.size:
            return errno.EINVAL
        blocks = range(offset // BLOCK, (offset + length) // BLOCK)
        if opcode == Op.READ:
            return b"".join([self.visible.get(number, ZERO) for number in blocks])
        if opcode == Op.WRITE:
            for number, at in zip(blocks, range(40, len(body), BLOCK), strict=True):
                self.store(number, bytes(body[at : at + BLOCK]))
            return struct.pack("I4x", length)
        if not struct.unpack_from("I", body, 24)[0] & ZEROING:
            return errno.EOPNOTSUPP
        for number in blocks:
            if self.visible.get(number, ZERO) is not ZERO:
                self.store(number, ZERO)
        return b""
