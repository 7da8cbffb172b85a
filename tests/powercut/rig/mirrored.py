"""A series of cuts under a mirror: on two images, together or apart.

Apart, one drive stops first and hangs from then on, so the log goes on with the other.
"""

import time
from pathlib import Path
from random import Random

from .fuse import Image
from .mounts import FileSystem
from .series import Series

APART_SECONDS = [0, 0, 0, 0.05, 0.1, 0.12, 0.15, 0.3]  # The timeout is 0.1.


class Mirrored(Series[Image]):
    def __init__(
        self,
        pair: tuple[FileSystem[Image], FileSystem[Image]],
        workload: Path,
        temp: Path,
        rng: Random,
    ) -> None:
        super().__init__(pair[0], workload, temp, rng)
        self.name, self.other_fs = f"{self.name} mirrored", pair[1]
        self.other_image = self.other_blank = self.other_fs.blank()

    def command(self, role: str) -> list[str | Path]:
        return ["env", f"PAGEWAL_MIRROR={self.other_fs.point}", *super().command(role)]

    def start_over(self) -> None:
        super().start_over()
        self.other_image = self.other_blank

    def cut(self, story: list[str]) -> None:
        with (
            self.fs.mounted(self.image) as own,
            self.other_fs.mounted(self.other_image) as other,
        ):
            self.kill_some(own, story)
            first, second = self.rng.sample([own, other], 2)
            apart = self.rng.choice(APART_SECONDS)
            writing = self.writing(first, cutting=True, killed=bool(story))
            with writing as moment, first.busy:
                time.sleep(apart)
                with second.busy:
                    self.save_events()
                    self.image = self.snapshot(own, story, f"cut ({moment})")
                    self.other_image = self.snapshot(other, story, f"{apart} s apart")
            self.tally["apart" if apart else "together"] += 1

    def check(self) -> None:
        with self.other_fs.mounted(self.other_image):
            super().check()

    def keep(self, parent: Path, number: int) -> Path:
        kept = super().keep(parent, number)
        self.other_fs.export(self.other_image, kept / "mirror")
        return kept
