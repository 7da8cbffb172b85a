"""Running other programs, so that none outlives the rig or is cut short by a signal."""

import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Signals only set this, so that none can interrupt a clean-up.
interrupted = threading.Event()


class Failure(Exception):
    """The program under test did something wrong."""


def defer_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda *_: interrupted.set())


def wait(ready: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not interrupted.is_set():
        if ready() or time.monotonic() >= deadline:
            return ready()
        time.sleep(0.001)
    raise InterruptedError("interrupted")


def run(*argv: str | Path, fds: tuple[int, ...] = ()) -> str:
    """Run a system tool to its end, out of reach of the terminal's Ctrl-C."""
    done = subprocess.run(
        argv,
        capture_output=True,
        check=False,
        text=True,
        pass_fds=fds,
        start_new_session=True,
    )
    if done.returncode:
        raise OSError(f"{shlex.join(map(str, argv))}: {done.stderr.strip()}")
    return done.stdout.strip()


@contextmanager
def started(
    role: str, argv: list[str | Path], output: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program. Afterwards kill it, and fail if it had failed."""
    errors = output.with_suffix(".errors")
    with output.open("wb") as out, errors.open("wb") as err:
        child = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=0
        )
    try:
        yield child
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        status = child.wait()
    # The kill may have come between a complaint and the exit.
    complaint = errors.read_text(errors="replace")[:2000].strip()
    if complaint or status not in (0, -signal.SIGKILL):
        raise Failure(f"the {role} ended with {status}: {complaint}")
