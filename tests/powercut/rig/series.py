"""A series of cuts: when to cut, what survives, and who is told what.

At a cut the storage stops, the writer's lines so far are saved, and only then is the
snapshot taken. So a line printed before an action is saved if the action reached the
drive. The checker gets a throw-away mount; the next writer gets the untouched snapshot.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from typing import Generic

from .fuse import Image, Volatile
from .mounts import FileSystem
from .processes import Failure, started, wait

CUTS_PER_LOG = 10  # Then start again from an empty file system.
RUN_SECONDS = 0.2  # The longest that a writer runs after its recovery.
WARM_UP_SECONDS = 0.5  # And this much more on a remote volume.
TIMEOUT_SECONDS = 120
STREAMS_ODDS = 0.3  # That a writer works on the log of streams.
SURVIVAL_ODDS = [0, 0, 0.2, 0.5, 0.5, 0.7, 0.8, 0.9, 0.98, 1]


class Series(Generic[Image]):
    def __init__(
        self, fs: FileSystem[Image], workload: Path, temp: Path, rng: Random
    ) -> None:
        self.fs, self.workload, self.rng = fs, workload, rng
        self.events, self.output = temp / "events", temp / "output"
        self.image = self.blank = fs.blank()
        self.name = fs.name
        self.recovery_seconds = 0.1  # What a writer last took to print its first line.
        self.tally: Counter[str] = Counter()  # Lines, by their first word.

    def command(self, role: str) -> list[str | Path]:
        return [self.workload, role, self.fs.point, str(self.rng.getrandbits(64))]

    def start_over(self) -> None:
        self.image = self.blank
        self.events.write_text("")

    def save_events(self) -> None:
        printed = self.output.read_text()
        whole = printed[: printed.rfind("\n") + 1]
        self.tally.update(line.split()[0] for line in whole.splitlines())
        with self.events.open("a") as events:
            events.write(whole)

    @contextmanager
    def writing(
        self, storage: Volatile[Image], *, cutting: bool, killed: bool = False
    ) -> Iterator[str]:
        """Run the writer up to a random moment, and name that moment."""
        weights = {
            "early": 3,
            "first flushes": 5 * cutting,
            # After a kill, a writer may recover what is still only in the page cache.
            "recovered": 12 * killed,
            "running": 12,
            # On a volume with slow writes, once rounds have had time to overlap.
            "remote": 4,
        }
        moment = self.rng.choices(list(weights), list(weights.values()))[0]
        share, before_flush = self.rng.random(), self.rng.random() < 0.8
        if moment == "first flushes":
            storage.stall_at = storage.flushes + 1 + int(12 * share**2)
        role = "write-streams" if self.rng.random() < STREAMS_ODDS else "write"
        if moment == "remote":
            role = "write-remote"
        began, command = time.monotonic(), self.command(role)
        with started("writer", command, self.output) as writer, ExitStack() as undo:
            undo.callback(storage.resume)  # A writer that waits for it cannot die.

            def over() -> bool:
                return storage.flushes >= storage.stall_at or writer.poll() is not None

            def recovered() -> bool:
                return over() or self.output.stat().st_size > 0

            if moment == "early":
                wait(over, share * self.recovery_seconds)
            elif not wait(recovered, TIMEOUT_SECONDS):
                raise Failure("the writer did not recover in time")
            elif not over():
                self.recovery_seconds = time.monotonic() - began
                if moment == "remote":
                    wait(over, WARM_UP_SECONDS)
                if moment != "recovered":
                    wait(over, share * RUN_SECONDS + 0.02 * (moment != "running"))
            if cutting and before_flush and moment != "recovered":
                # Just before a flush, the cache is fullest.
                storage.stall_at = min(storage.stall_at, storage.flushes + 1)
                wait(over, 0.05)
            yield f"{moment}, streams" if role == "write-streams" else moment

    def snapshot(self, storage: Volatile[Image], story: list[str], what: str) -> Image:
        """Return what a cut leaves of storage, which is stopped."""
        odds, dice = self.rng.choice(SURVIVAL_ODDS), Random(self.rng.random())
        tosses: list[bool] = []

        def survives() -> bool:
            tosses.append(dice.random() < odds)
            return tosses[-1]

        image = storage.snapshot(survives)
        story.append(f"{what} kept {sum(tosses)}/{len(tosses)} changes")
        return image

    def kill_some(self, storage: Volatile[Image], story: list[str]) -> None:
        for _ in range(self.rng.choice([0, 0, 0, 1, 1, 2])):
            with self.writing(storage, cutting=False) as moment:
                story.append(f"kill ({moment})")
            self.save_events()

    def cut(self, story: list[str]) -> None:
        """Write and cut once, adding what happens to story."""
        with self.fs.mounted(self.image) as storage:
            self.kill_some(storage, story)
            writing = self.writing(storage, cutting=True, killed=bool(story))
            with writing as moment, storage.busy:
                self.save_events()
                self.image = self.snapshot(storage, story, f"cut ({moment})")

    def check(self) -> None:
        command = [*self.command("check"), self.events]
        with (
            self.fs.mounted(self.image),
            started("checker", command, self.output) as checker,
        ):
            if not wait(lambda: checker.poll() is not None, TIMEOUT_SECONDS):
                raise Failure("the checker did not finish in time")
            if checker.returncode < 0:
                raise Failure(f"the checker died of signal {-checker.returncode}")

    def keep(self, parent: Path, number: int) -> Path:
        """Save the latest snapshot, and the lines printed before it."""
        parent.mkdir(parents=True, exist_ok=True)
        kept = Path(tempfile.mkdtemp(prefix=f"{self.fs.name}-{number}-", dir=parent))
        (kept / "events").write_bytes(self.events.read_bytes())
        self.fs.export(self.image, kept / "image")
        return kept

    def run(self, cuts: int, keep: Path | None) -> int:
        """Make all the cuts, and return how many failed."""
        failed = depth = 0
        for number in range(1, cuts + 1):
            if depth % CUTS_PER_LOG == 0:
                self.start_over()
            story: list[str] = []
            try:
                self.cut(story)
                self.check()
                depth, verdict = depth + 1, "ok"
            except Failure as failure:
                depth, verdict, failed = 0, f"FAILED: {failure}", failed + 1
                if keep:
                    self.keep(keep, number)
            print(f"{self.name} {number}: {', '.join(story)}: {verdict}", flush=True)
        if not failed and not self.tally["committed"]:
            raise OSError("nothing was committed, so nothing was tested; add cuts")
        return failed
