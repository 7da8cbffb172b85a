"""A file system in memory that promises only what POSIX does.

A sync covers one file or one directory, and an O_DSYNC write only itself. A cut keeps
any subset of all other sector writes, resizes and name changes.
"""

import errno
import itertools
import os
import stat
import struct
from typing import NamedTuple, TypeAlias

from . import fuse
from .fuse import BLOCK, DIRECT, FOREVER, SECTOR, ZEROING, Coin, Op, Reply, Volatile

FATTR_SIZE, FALLOC_FL_KEEP_SIZE, RENAME_NOREPLACE = 8, 1, 1

# The requests that carry a name, and how many bytes come before it.
NAME_OFFSETS: dict[int, int] = {
    Op.LOOKUP: 0,
    Op.UNLINK: 0,
    Op.RMDIR: 0,
    Op.MKDIR: 8,
    Op.RENAME: 8,
    Op.CREATE: 16,
    Op.RENAME2: 16,
}

Files: TypeAlias = dict[bytes, "bytes | Files"]
Bindings: TypeAlias = dict[bytes, "File | Directory | None"]


def put(content: bytearray, offset: int, data: bytes | memoryview | None) -> None:
    """Write data at offset or, given None, make offset the size."""
    content.extend(bytes(max(0, offset - len(content))))
    if data is None:
        del content[offset:]
    else:
        content[offset : offset + len(data)] = data


class Change(NamedTuple):
    """Arguments of put(), and whether they are durable by themselves."""

    offset: int
    data: bytes | None
    synced: bool = False


class File:
    def __init__(self, inode: int, content: bytes) -> None:
        self.inode = inode
        self.flushed, self.visible = bytearray(content), bytearray(content)
        self.pending: list[Change] = []

    def attributes(self) -> bytes:
        return fuse.attributes(self.inode, len(self.visible), stat.S_IFREG)

    def resize(self, size: int) -> None:
        put(self.visible, size, None)
        self.pending.append(Change(size, None))

    def write(self, offset: int, data: bytes | memoryview) -> None:
        put(self.visible, offset, data)
        start = offset - offset % SECTOR
        end = -(-(offset + len(data)) // SECTOR) * SECTOR
        self.pending.append(Change(start, bytes(self.visible[start:end])))

    def allocate(self, offset: int, length: int, mode: int) -> None:
        if mode & ZEROING and offset < len(self.visible):
            self.write(offset, bytes(min(length, len(self.visible) - offset)))
        if not mode & FALLOC_FL_KEEP_SIZE and offset + length > len(self.visible):
            self.resize(offset + length)

    def sync_last_write(self) -> None:
        self.pending[-1] = self.pending[-1]._replace(synced=True)

    def sync(self) -> None:
        for offset, data, _ in self.pending:
            put(self.flushed, offset, data)
        self.pending.clear()

    def snapshot(self, survives: Coin, grain: int) -> bytes:
        content = bytearray(self.flushed)
        for offset, data, synced in self.pending:
            if data is None or synced:
                if synced or survives():
                    put(content, offset, data)
                continue
            for at in range(-(offset % grain), len(data), grain):
                if survives():
                    put(content, offset + max(at, 0), data[max(at, 0) : at + grain])
        return bytes(content)


class Directory:
    """A change binds some names anew (None: to nothing), all or none."""

    def __init__(self, inode: int, names: "dict[bytes, File | Directory]") -> None:
        self.inode, self.flushed, self.visible = inode, dict(names), dict(names)
        self.pending: list[tuple[Bindings, Bindings]] = []  # Before and after.

    def attributes(self) -> bytes:
        return fuse.attributes(self.inode, BLOCK, stat.S_IFDIR)

    def bind(self, change: Bindings) -> None:
        before = {name: self.visible.get(name) for name in change}
        self.pending.append((before, change))
        names = self.visible | change
        self.visible = {name: node for name, node in names.items() if node}

    def listing(self, after: int, length: int) -> bytes:
        """Ordered by inode, so that a listing can go on after a change."""
        listing = b""
        for inode, name in sorted((n.inode, name) for name, n in self.visible.items()):
            if inode <= after:
                continue
            padding = bytes(-len(name) % 8)
            entry = struct.pack("2QI4x", inode, inode, len(name)) + name + padding
            if len(listing) + len(entry) > length:
                break
            listing += entry
        return listing

    def sync(self) -> None:
        self.flushed = dict(self.visible)
        self.pending.clear()

    def snapshot(self, survives: Coin, grain: int) -> Files:
        names: Bindings = dict(self.flushed)
        for before, after in self.pending:
            # A change is lost with any other that it built on.
            if survives() and all(names.get(n) is old for n, old in before.items()):
                names |= after
        return {n: node.snapshot(survives, grain) for n, node in names.items() if node}


class Tree(Volatile[Files]):
    """The kernel has checked names and types before a request arrives."""

    def __init__(self, image: Files, size: int, grain: int) -> None:
        super().__init__(size)
        self.grain = grain  # Writes tear at multiples of this.
        self.nodes: dict[int, File | Directory] = {}
        self.inodes = itertools.count(1)
        self.root = self.add_directory(image)

    def add_file(self, content: bytes) -> File:
        inode = next(self.inodes)
        file = self.nodes[inode] = File(inode, content)
        return file

    def add_directory(self, files: Files) -> Directory:
        inode = next(self.inodes)
        names: dict[bytes, File | Directory] = {}
        for name, item in files.items():
            if isinstance(item, bytes):
                names[name] = self.add_file(item)
            else:
                names[name] = self.add_directory(item)
        directory = self.nodes[inode] = Directory(inode, names)
        return directory

    def snapshot(self, survives: Coin) -> Files:
        return self.root.snapshot(survives, self.grain)

    def answer(self, opcode: int, inode: int, body: memoryview) -> Reply:
        node = self.nodes.get(inode, self.root)
        match opcode, node:
            case _, Directory() as parent if opcode in NAME_OFFSETS:
                return self.answer_by_name(opcode, parent, body)
            case Op.GETATTR | Op.SETATTR, _:
                resizing = opcode == Op.SETATTR and body[0] & FATTR_SIZE
                if resizing and isinstance(node, File):
                    node.resize(struct.unpack_from("Q", body, 16)[0])
                return struct.pack("Q8x", FOREVER) + node.attributes()
            case Op.FSYNC | Op.FSYNCDIR, _:
                self.begin_flush()
                node.sync()
                return b""
            case Op.READ, File() as file:
                offset, length = struct.unpack_from("QI", body, 8)
                return bytes(file.visible[offset : offset + length])
            case Op.WRITE, File() as file:
                offset, length, flags = struct.unpack_from("QI12xI", body, 8)
                file.write(offset, body[40:])
                if flags & os.O_DSYNC:
                    self.begin_flush()
                    file.sync_last_write()
                return struct.pack("I4x", length)
            case Op.FALLOCATE, File() as file:
                file.allocate(*struct.unpack_from("QQI", body, 8))
                return b""
            case Op.READDIR, Directory() as directory:
                return directory.listing(*struct.unpack_from("QI", body, 8))
        return super().answer(opcode, inode, body)

    def answer_by_name(self, opcode: int, parent: Directory, body: memoryview) -> Reply:
        name, new_name, *_ = bytes(body[NAME_OFFSETS[opcode] :]).split(b"\0")
        if opcode == Op.CREATE:
            parent.bind({name: self.add_file(b"")})
        elif opcode == Op.MKDIR:
            parent.bind({name: self.add_directory({})})
        if not (node := parent.visible.get(name)):
            return errno.ENOENT
        if opcode in (Op.LOOKUP, Op.CREATE, Op.MKDIR):
            entry = struct.pack("Q8x2Q8x", node.inode, FOREVER, FOREVER)
            return entry + node.attributes() + DIRECT * (opcode == Op.CREATE)
        renaming = opcode in (Op.RENAME, Op.RENAME2)
        if renaming and struct.unpack_from("Q", body)[0] != parent.inode:
            return errno.EXDEV
        if opcode == Op.RENAME2 and body[8] != RENAME_NOREPLACE:
            return errno.EINVAL
        victim = parent.visible.get(new_name) if renaming else node
        if isinstance(victim, Directory) and victim.visible:
            return errno.ENOTEMPTY
        parent.bind({name: None, new_name: node} if renaming else {name: None})
        return b""
