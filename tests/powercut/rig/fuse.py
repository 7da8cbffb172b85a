"""A FUSE server for storage that forgets what was not flushed.

Opcodes and structure layouts come from <linux/fuse.h>, protocol 7.31.
"""

import errno
import math
import os
import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Generic, TypeVar

BLOCK, SECTOR = 4096, 512
MAX_IO = 1 << 20
ZEROING = 0x02 | 0x10  # FALLOC_FL_PUNCH_HOLE (discard), FALLOC_FL_ZERO_RANGE
DIRECT = struct.pack("8xI4x", 1)  # FOPEN_DIRECT_IO: no page cache above the model.
FEATURES = 1 << 5 | 1 << 22  # FUSE_BIG_WRITES, FUSE_MAX_PAGES
FOREVER = 1 << 20  # Seconds for which the kernel may cache names and attributes.

Image = TypeVar("Image")  # What a cut leaves.
Coin = Callable[[], bool]  # Says whether one pending change survives a cut.
Reply = bytes | int  # Data, or an errno.


class Op(IntEnum):
    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    SETATTR = 4
    MKDIR = 9
    UNLINK = 10
    RMDIR = 11
    RENAME = 12
    OPEN = 14
    READ = 15
    WRITE = 16
    STATFS = 17
    RELEASE = 18
    FSYNC = 20
    INIT = 26
    OPENDIR = 27
    READDIR = 28
    RELEASEDIR = 29
    FSYNCDIR = 30
    CREATE = 35
    INTERRUPT = 36
    BATCH_FORGET = 42
    FALLOCATE = 43
    RENAME2 = 45


UNANSWERED = {Op.FORGET, Op.INTERRUPT, Op.BATCH_FORGET}


def attributes(inode: int, size: int, kind: int) -> bytes:
    sectors = -(-size // SECTOR)
    return struct.pack("3Q36x2I12xI4x", inode, size, sectors, kind | 0o700, 1, BLOCK)


class Volatile(ABC, Generic[Image]):
    """Storage that can be stopped at any request, or just before a chosen flush."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.flushes = 0
        self.stall_at = math.inf  # The flush with this number waits for resume().
        self.busy = threading.Condition()  # Holding this stops the storage.

    def resume(self) -> None:
        with self.busy:
            self.stall_at = math.inf
            self.busy.notify()

    def begin_flush(self) -> None:
        self.flushes += 1
        self.busy.wait_for(lambda: self.flushes < self.stall_at)

    @abstractmethod
    def snapshot(self, survives: Coin) -> Image:
        """Return what a cut at this moment would leave."""

    def answer(self, opcode: int, inode: int, body: memoryview) -> Reply:
        match opcode:
            case Op.INIT:
                limits = MAX_IO, 1, MAX_IO // BLOCK
                return struct.pack("4I4x2IH34x", 7, 31, 0, FEATURES, *limits)
            case Op.OPEN:
                return DIRECT
            case Op.OPENDIR:
                return bytes(16)
            case Op.STATFS:
                blocks = [self.size // BLOCK] * 3
                return struct.pack("3Q16x3I28x", *blocks, BLOCK, 255, BLOCK)
            case Op.RELEASE | Op.RELEASEDIR:
                return b""
        return errno.ENOSYS

    def serve(self, fd: int) -> None:
        """Answer until unmounted. Closing fd makes any later I/O fail, not hang."""
        request = memoryview(bytearray(MAX_IO + BLOCK))
        try:
            while True:
                length = os.readv(fd, [request])
                opcode, unique, inode = struct.unpack_from("4xIQQ", request)
                if opcode in UNANSWERED:
                    continue
                with self.busy:
                    reply = self.answer(opcode, inode, request[40:length])
                error, data = (-reply, b"") if isinstance(reply, int) else (0, reply)
                header = struct.pack("IiQ", 16 + len(data), error, unique)
                with suppress(FileNotFoundError):  # The request was withdrawn.
                    os.writev(fd, [header, data])
        except OSError as error:
            if error.errno not in (errno.ENODEV, errno.ECONNABORTED):
                raise
        finally:
            os.close(fd)
