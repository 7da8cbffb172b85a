"""Cut the power under the log, on real file systems, and check what survived.

Exit status: 0 passed, 1 failed, 2 could not run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from . import mounts
from .fuse import Image
from .mirrored import Mirrored
from .processes import defer_signals
from .series import Series


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/powercut/run", description=__doc__)
    add = parser.add_argument
    add("--fs", nargs="+", choices=mounts.NAMES, default=mounts.NAMES, help="all")
    add("--cuts", type=int, default=25, help="for each file system (default 25)")
    add(
        "--seed",
        type=int,
        default=os.environ.get("PAGEWAL_SEED", Random().getrandbits(32)),
        help="fixes the choices, not thread timing (default PAGEWAL_SEED, or random)",
    )
    add("--mirror", action="store_true", help="cut two images under a mirror")
    add("--keep", type=Path, metavar="DIR", help="save each failure's image here")
    add(
        "--if-possible",
        action="store_true",
        help="skip what this machine does not allow, and say so",
    )
    return parser.parse_args()


def build_workload() -> Path:
    command = ["cargo", "build", "--test=powercut", "--message-format"]
    messages = subprocess.check_output(
        [*command, "json-render-diagnostics"], cwd=Path(__file__).parent
    )
    for message in map(json.loads, messages.splitlines()):
        if message.get("executable") and message["target"]["name"] == "powercut":
            return Path(message["executable"])
    raise OSError("cargo built no workload")


def passes(series: Series[Image], args: argparse.Namespace) -> bool:
    began = time.monotonic()
    failed = series.run(args.cuts, args.keep)
    tally = ", ".join(f"{n} {word}" for word, n in sorted(series.tally.items()))
    print(
        f"== {series.name}: {args.cuts} cuts, {failed} failed, seed {args.seed}, "
        f"{time.monotonic() - began:.0f} s ({tally})",
        flush=True,
    )
    return not failed


def passes_on(name: str, workload: Path, args: argparse.Namespace) -> bool:
    rng = Random(f"{args.seed} {name}")
    with tempfile.TemporaryDirectory(prefix="powercut-") as made:
        temp = Path(made).resolve()
        (other := temp / "other").mkdir()

        def run(*pair: mounts.FileSystem[Image]) -> bool:
            if args.mirror:
                return passes(Mirrored((pair[0], pair[1]), workload, temp, rng), args)
            return passes(Series(pair[0], workload, temp, rng), args)

        if name == "strict":
            return run(mounts.Strict(temp, rng), mounts.Strict(other, rng))
        return run(mounts.Real(name, temp), mounts.Real(name, other))


def main() -> int:
    args = arguments()
    defer_signals()
    obstacles = {name: mounts.obstacle(name) for name in args.fs}
    possible = [name for name, obstacle in obstacles.items() if not obstacle]
    for name, obstacle in obstacles.items():
        if obstacle:
            print(f"== {name}: NOT RUN, because {obstacle}", flush=True)
    if any(obstacles.values()) and not args.if_possible:
        return 2
    if not possible:
        return 0
    try:
        workload = build_workload()
        verdicts = [passes_on(name, workload, args) for name in possible]
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"powercut: {error}", file=sys.stderr)
        return 2
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
