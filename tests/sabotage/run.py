#!/usr/bin/env python3
"""Shows that the tests can fail: takes each safeguard out of a copy of the tree in turn, and
demands that the simulation reports a broken promise. Only without poisoning may it hang.

    tests/sabotage/run.py            every removal
    tests/sabotage/run.py dirsync    those whose name contains a word
    tests/sabotage/run.py --check    only that every pattern still matches; builds nothing
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from removals import REMOVALS, Removal

ROOT = Path(__file__).resolve().parents[2]
CARGO_TEST = ["cargo", "test", "--quiet", "--test"]
# Each stage runs only if those before it found nothing: a test's name, and its crashes.
STAGES = [
    ("random_crashes", 15_000),
    ("offline_operations", 1),
    ("a_truncation", 1),
    ("a_backup_has_no_control_file", 1),
    ("a_finished_segment", 1),
    ("what_is_erased", 1),
    ("a_file_is_not_reused", 1),
    ("overlapping_rounds", 60_000),
    ("random_crashes", 300_000),
]
# For the removals whose name starts with "streams".
STREAMS_STAGES = [("streams::", 5_000), ("streams::", 50_000)]
# For those that start with "mirror".
MIRROR_STAGES = [("mirror::", 3_000), ("mirror::", 60_000)]
# For those that start with "stale". These tests are in tests/mending, and have no crashes.
STALE_STAGES = [("stale::", 0)]
# Without poisoning a task retries for ever. For any other removal a timeout proves nothing.
MAY_HANG = "poisoning"
HANGS = "the simulation hangs"
LEAST_PATIENCE_SECONDS = 300
TIMED_OUT = 124
BROKEN = re.compile(r"^promise \d+ broken.*", re.MULTILINE)


def sabotaged(removal: Removal) -> str:
    """The file's text without the safeguard."""
    pattern = r"\s*".join(map(re.escape, removal.old.split()))
    text = (ROOT / "src" / removal.file).read_text(encoding="utf-8")
    text, count = re.subn(pattern, lambda _: removal.new, text)
    if count != 1:
        sys.exit(
            f"{removal.name}: its pattern matches src/{removal.file} {count} times, not once"
        )
    return text


def simulate(tree: Path, stages: list[tuple[str, int]]) -> str | None:
    """The first broken promise, or `HANGS`. Any other failure ends the script."""
    for test, crashes in stages:
        settings = {
            "CARGO_TARGET_DIR": str(ROOT / "target" / "sabotage"),
            "CARGO_INCREMENTAL": "1",
            "PAGEWAL_CRASHES": str(crashes),
            "RUST_BACKTRACE": "0",
        }
        patience = LEAST_PATIENCE_SECONDS + crashes // 200
        suite = "mending" if (test, crashes) in STALE_STAGES else "simulation"
        # Apart, so that a slow build is not taken for a hang.
        subprocess.run(
            [*CARGO_TEST, suite, "--no-run"],
            cwd=tree,
            env=os.environ | settings,
            capture_output=True,
            check=False,
        )
        run = subprocess.run(
            ["timeout", str(patience), *CARGO_TEST, suite, test],
            cwd=tree,
            env=os.environ | settings,
            capture_output=True,
            text=True,
            check=False,
        )
        if broken := BROKEN.search(run.stdout):
            return broken.group()
        if run.returncode == TIMED_OUT:
            return HANGS
        if run.returncode != 0:
            sys.exit(f"{run.stderr}{run.stdout}\nthis failure is not a broken promise")
    return None


def stages_for(removal: Removal) -> list[tuple[str, int]]:
    if removal.name.startswith("stale"):
        return STALE_STAGES
    if removal.name.startswith("mirror"):
        return MIRROR_STAGES
    return STREAMS_STAGES if removal.name.startswith("streams") else STAGES


def survivors(tree: Path, texts: dict[Removal, str]) -> list[str]:
    """Tries each removal in `tree`, and names those that went unnoticed."""
    quick = {stage for removal in texts for stage in stages_for(removal)[:-1]}
    quick |= {stages_for(removal)[0] for removal in texts}
    if broken := simulate(tree, sorted(quick)):
        sys.exit(f"with nothing removed: {broken}")
    names = []
    for removal, text in texts.items():
        print(f"{removal.name:36}", end="", flush=True)
        path = tree / "src" / removal.file
        original = path.read_bytes()
        path.write_text(text, encoding="utf-8")
        broken = simulate(tree, stages_for(removal))
        path.write_bytes(original)
        print(broken[:110] if broken else "SURVIVED", flush=True)
        if not broken or (broken == HANGS and removal.name != MAY_HANG):
            names.append(removal.name)
    return names


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    chosen = [one for one in REMOVALS if any(word in one.name for word in args.words)]
    if not chosen:
        parser.error("no removal has such a name")
    texts = {removal: sabotaged(removal) for removal in chosen}
    if args.check:
        print(f"all {len(texts)} patterns match")
        return
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch) / "pagewal"
        # Plain copies get new times, so that cargo never takes an earlier build for this one.
        ignore = shutil.ignore_patterns(".git", "target")
        shutil.copytree(ROOT, tree, ignore=ignore, copy_function=shutil.copy)
        if names := survivors(tree, texts):
            sys.exit(f"no test noticed: {', '.join(names)}")
    print(f"each of {len(texts)} removals was noticed")


if __name__ == "__main__":
    main()
