"""Mounting an image as a file system.

Only child processes may touch a mount: this process serves it, and would wait for
itself.
"""

import os
import shutil
import stat
import sys
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from random import Random
from typing import Generic

from .drive import Blocks, Drive
from .fuse import BLOCK, SECTOR, Image, Volatile
from .processes import run
from .strict import Files, Tree

SIZE = 2 << 30  # Only the blocks in use take memory.
MKFS_OPTIONS = {
    "ext4": ["-b", "4096", "-j", "-E", "lazy_itable_init=0,lazy_journal_init=0"],
    "xfs": [],
    "btrfs": [],
}
NAMES = [*MKFS_OPTIONS, "strict"]


def obstacle(name: str) -> str | None:
    """Say why this machine cannot mount that file system, if it cannot."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "it needs Linux and root"
    tools = ["mount"] if name == "strict" else ["mount", "losetup", f"mkfs.{name}"]
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        return f"it needs {' and '.join(missing)}"
    try:
        # Root in a container may have the devices, and still no right to mount.
        with (
            tempfile.TemporaryDirectory(prefix="powercut-") as temp,
            served(Tree({}, SIZE, BLOCK), Path(temp)),
        ):
            pass
        if name != "strict":
            os.close(os.open(run("losetup", "--find"), os.O_RDONLY))
    except OSError as error:
        return f"it needs FUSE mounts and loop devices: {error}"
    if name != "strict" and name not in Path("/proc/filesystems").read_text().split():
        try:
            run("modprobe", "--dry-run", name)
        except OSError:
            return f"the kernel has no {name}"
    return None


def unmount(path: Path) -> None:
    # Killed processes and detached loop devices let go a little late.
    for _ in range(1000):
        with suppress(OSError):
            run("umount", "--no-canonicalize", path)
            return
        time.sleep(0.005)
    run("umount", "--no-canonicalize", "--lazy", path)
    raise OSError(f"{path} stayed busy and was unmounted lazily")


@contextmanager
def served(storage: Volatile[Image], point: Path) -> Iterator[Volatile[Image]]:
    kind = stat.S_IFMT(point.stat().st_mode)
    fd = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={fd},rootmode={kind:o},user_id=0,group_id=0"
    run("mount", "-ic", "-t", "fuse", "-o", options, "powercut", point, fds=(fd,))
    try:
        threading.Thread(target=storage.serve, args=(fd,), daemon=True).start()
        yield storage
    finally:
        unmount(point)


class FileSystem(ABC, Generic[Image]):
    def __init__(self, name: str, temp: Path) -> None:
        self.name, self.point = name, temp / "mount"
        self.point.mkdir()

    @abstractmethod
    def blank(self) -> Image:
        """Return an image with no files."""

    @abstractmethod
    def mounted(self, image: Image) -> AbstractContextManager[Volatile[Image]]:
        """Mount a private copy of image."""

    @abstractmethod
    def export(self, image: Image, path: Path) -> None:
        """Save image for a person to look at."""


class Real(FileSystem[Blocks]):
    """One of the kernel's file systems, on a loop device over a Drive."""

    def __init__(self, name: str, temp: Path) -> None:
        super().__init__(name, temp)
        self.file = temp / "drive"
        self.file.touch()

    @contextmanager
    def attached(self, drive: Drive) -> Iterator[str]:
        with served(drive, self.file):
            sector = f"--sector-size={BLOCK}"
            device = run("losetup", "--find", "--show", sector, self.file)
            try:
                yield device
            finally:
                run("losetup", "--detach", device)

    def blank(self) -> Blocks:
        drive = Drive({}, SIZE)
        with self.attached(drive) as device:
            run(f"mkfs.{self.name}", "-q", *MKFS_OPTIONS[self.name], device)
        return drive.snapshot(lambda: True)

    @contextmanager
    def mounted(self, image: Blocks) -> Iterator[Volatile[Blocks]]:
        drive = Drive(image, SIZE)
        with self.attached(drive) as device, ExitStack() as undo:
            run("mount", "-t", self.name, device, self.point)
            undo.callback(unmount, self.point)
            yield drive

    def export(self, image: Blocks, path: Path) -> None:
        with path.open("wb") as file:
            file.truncate(SIZE)
            for number, data in image.items():
                os.pwrite(file.fileno(), data, number * BLOCK)


class Strict(FileSystem[Files]):
    def __init__(self, temp: Path, rng: Random) -> None:
        super().__init__("strict", temp)
        self.rng = rng

    def blank(self) -> Files:
        return {}

    def mounted(self, image: Files) -> AbstractContextManager[Volatile[Files]]:
        grain = self.rng.choice([SECTOR, BLOCK, BLOCK])
        return served(Tree(image, SIZE, grain), self.point)

    def export(self, image: Files, path: Path) -> None:
        path.mkdir()
        for name, item in image.items():
            if isinstance(item, bytes):
                (path / os.fsdecode(name)).write_bytes(item)
            else:
                self.export(item, path / os.fsdecode(name))
