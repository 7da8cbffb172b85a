"""Check that the Python reader and the pagewal command read the same from each DIR.

Encrypted logs must use the keys of the golden logs.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pagewal_reader import (
    DamageError,
    Log,
    ReadError,
    Record,
    Stream,
    Streams,
    WrongKeyError,
)
from pagewal_reader.control import Slot
from pagewal_reader.features import Feature
from pagewal_reader.records import HEADER_SIZE

KEYS = {
    key_id: bytes((i * 7 + key_id * 31 + 0xA0) & 255 for i in range(32))
    for key_id in (1, 2)
}
# The command never shows a sealed note, so these are the golden logs' own.
SEALED_NOTES = {"v2-backup": b"snapshot 7", "v2-rotated": b"snapshot 7"}
FEATURE_NAMES = {
    Feature.LZ4: "lz4",
    Feature.ZSTD: "zstd",
    Feature.ENCRYPTION: "encryption",
    Feature.TIMES: "times",
    Feature.STREAMS: "streams",
    Feature.SLOT_LIMITS: "slot_limits",
    Feature.MIRROR: "mirror",
}
EXIT_WRONG_KEY, EXIT_DAMAGE = 2, 3


class MismatchError(Exception):
    """The reader did not give what was expected of it."""


@dataclass(frozen=True)
class Command:
    """The pagewal command, with a directory for its key files."""

    binary: Path
    scratch: Path

    def run(
        self, arguments: Sequence[str | Path], keys: Mapping[int, bytes], code: int = 0
    ) -> str:
        line = [self.binary, *arguments, "--json"]
        for key_id, key in keys.items():
            path = self.scratch / f"{key_id}.key"
            path.write_bytes(key)
            line += ["--key-file", f"{key_id}={path}"]
        done = subprocess.run(line, capture_output=True, text=True, check=False)
        if done.returncode != code:
            raise MismatchError(
                f"pagewal {arguments[0]} exited with {done.returncode}, not {code}:"
                f" {done.stderr.strip()}"
            )
        return done.stdout


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise MismatchError(f"{what}: the reader has {found!r}, expected {expected!r}")


def expect_fields(what: str, ours: Mapping[str, object], theirs: Any) -> None:
    for name, value in ours.items():
        expect(f"{name} of {what}", value, theirs.get(name, "no such field"))


def rfc3339(time: int) -> str:
    seconds, nanoseconds = divmod(time, 10**9)
    fraction = f".{nanoseconds:09}".rstrip("0").rstrip(".")
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}{fraction}Z"


def compare_records(records: Sequence[Record], dump: str) -> None:
    dumped = (
        Record(
            int(row["lsn"], 16),
            int(row["end"], 16),
            row["ends_batch"],
            bytes.fromhex(row["hex"]),
        )
        for row in map(json.loads, dump.splitlines())
    )
    for index, (ours, theirs) in enumerate(zip_longest(records, dumped)):
        expect(f"record {index}", ours, theirs)


def compare_info(log: Log, info: Any) -> None:
    layout, control = log.layout, log.layout.control
    required, identity = layout.features.required, layout.store.space.identity
    times = [rfc3339(stamp.time) for stamp in log.stamps()]
    hidden = bool(control and control.note_seal)
    note = log.note()
    ours = {
        "status": control.state.name.lower() if control else "archive",
        "history": f"{layout.history:016x}",
        "first_lsn": hex(layout.first),
        "checkpoint_lsn": hex(log.checkpoint),
        "durable_lsn": hex(layout.durable),
        "end_lsn": hex(layout.end),
        "note_is_hidden": hidden,
        "note_hex": "" if hidden else note.hex(),
        "page_bytes": identity.page_size,
        "segment_bytes": identity.segment_size,
        "format_version": 2 if required else 1,
        "features": [name for bit, name in FEATURE_NAMES.items() if bit in required],
        "key_ids": sorted(log.key_ids()),
        "first_time": times[0] if times else None,
        "last_time": times[-1] if times else None,
    }
    expect_fields("info", ours, info)
    slots = {
        slot["name"]: Slot(
            int(slot["lsn"], 16), slot.get("limit_bytes"), slot.get("is_lost", False)
        )
        for slot in info["slots"]
    }
    expect("slots", log.slots, slots)


def compare_verdict(log: Log, records: Sequence[Record], verdict: Any) -> None:
    ours = {
        "verdict": "torn_tail" if log.layout.torn else "whole",
        "first_lsn": hex(log.layout.first),
        "end_lsn": hex(log.layout.end),
        "records": len(records),
        "data_bytes": sum(len(record.data) for record in records),
    }
    expect_fields("verify", ours, verdict)


def shown(data: bytes) -> dict[str, object]:
    return {"size": len(data), "hex": data.hex()}


def compare_stream(stream_id: int, stream: Stream, dump: str) -> None:
    rows: list[object] = [
        {"key": shown(key), "value": shown(value)}
        for key, value in sorted(stream.values.items())
    ]
    for index, entry in enumerate(stream.entries, stream.first):
        rows.append({"index": index, **shown(entry.data or b"")})
    dumped = map(json.loads, dump.splitlines())
    for line, (ours, theirs) in enumerate(zip_longest(rows, dumped)):
        expect(f"line {line} of stream {stream_id}", ours, theirs)


def compare_streams(
    command: Command, directory: Path, keys: Mapping[int, bytes]
) -> Streams:
    streams = Streams(Log(directory, keys))
    index = streams.index()
    for save in streams.saves:
        expect(f"the result of the save at {save.start:#x}", streams.index(save), index)
    listed = []
    for stream_id, stream in sorted(index.streams.items()):
        listed.append(
            {
                "id": stream_id,
                "first_index": stream.first,
                "end_index": stream.end,
                "entry_bytes": sum(len(entry.data or b"") for entry in stream.entries),
                "values": len(stream.values),
            }
        )
    ours = {"streams": listed, "incomplete_streams": sorted(index.incomplete)}
    expect_fields("info", ours, json.loads(command.run(["info", directory], keys)))
    dump: list[str | Path] = ["dump", directory, "--format", "hex", "--stream"]
    for stream_id, stream in index.streams.items():
        compare_stream(stream_id, stream, command.run([*dump, str(stream_id)], keys))
    return streams


def check_streams(command: Command, directory: Path, keys: Mapping[int, bytes]) -> str:
    """Compare the streams, and again as a copy loses its saves one by one."""
    streams = compare_streams(command, directory, keys)
    if keys and streams.saves:  # The command never shows a sealed hint.
        expect("a hint that names a whole save", streams.hinted() is not None, True)
    copy = command.scratch / "cut"
    shutil.copytree(directory, copy, copy_function=shutil.copyfile)
    for save in reversed(streams.saves):
        command.run(["truncate", copy, hex(save.end.batch_start), "--yes"], keys)
        compare_streams(command, copy, keys)
    return f"{len(streams.index().streams)} streams (whole saves: {len(streams.saves)})"


def expect_failure(
    error: type[ReadError], cause: str, directory: Path, keys: Mapping[int, bytes]
) -> None:
    try:
        list(Log(directory, keys).records())
    except error:
        return
    raise MismatchError(f"the reader did not notice {cause}")


def flip(path: Path, offset: int) -> None:
    content = bytearray(path.read_bytes())
    content[offset] ^= 0xFF
    path.write_bytes(content)


def check_damage(command: Command, copy: Path, keys: Mapping[int, bytes]) -> bool:
    """Flip a byte of a durable header, and then of a durable payload, if there is one."""
    layout = Log(copy, keys).layout
    headers = (header for header, _ in layout.store.walk(layout.first))
    durable = [h for h in headers if h.length and h.end <= layout.durable]
    if not durable:
        return False
    for lsn in (durable[0].lsn, durable[-1].lsn + HEADER_SIZE):
        path, offset = layout.store.space.locate(lsn)
        flip(path, offset)
        expect_failure(DamageError, f"a flipped byte at {lsn:#x}", copy, keys)
        command.run(["verify", copy], keys, EXIT_DAMAGE)
        flip(path, offset)
    return True


def check_tear(command: Command, copy: Path, keys: Mapping[int, bytes]) -> None:
    """Flip the last byte of a log whose end is not known to be durable."""
    layout = Log(copy, keys).layout
    flip(*layout.store.space.locate(layout.end - 1))
    log = Log(copy, keys)
    expect("a torn tail", log.layout.torn and log.layout.end < layout.end, True)
    verdict = json.loads(command.run(["verify", copy], keys))
    compare_verdict(log, list(log.records()), verdict)


def check_wrong_keys(
    command: Command, directory: Path, keys: Mapping[int, bytes]
) -> None:
    for key_id, key in keys.items():
        wrong = {**keys, key_id: key[::-1]}
        expect_failure(WrongKeyError, f"a wrong key {key_id}", directory, wrong)
        output = command.run(["verify", directory], wrong, EXIT_WRONG_KEY)
        expect("the error", "wrong_key", json.loads(output)["error"]["kind"])


def compare(command: Command, directory: Path) -> str:
    """Compare one directory, and say what was checked."""
    log = Log(directory, KEYS)
    records = list(log.records())
    if not records:
        raise MismatchError("it has no records")
    keys = {key_id: KEYS[key_id] for key_id in log.key_ids() & KEYS.keys()}

    dump: list[str | Path] = ["dump", directory, "--format", "hex"]
    compare_records(records, command.run(dump, keys))
    for start in (records[len(records) // 2].lsn, records[-1].lsn):
        rest = command.run([*dump, "--from", hex(start)], keys)
        compare_records(list(log.records(start)), rest)
    compare_info(log, json.loads(command.run(["info", directory], {})))
    compare_verdict(log, records, json.loads(command.run(["verify", directory], keys)))
    if directory.name in SEALED_NOTES:
        expect("the sealed note", log.note(), SEALED_NOTES[directory.name])

    copy = command.scratch / "copy"
    shutil.copytree(directory, copy, copy_function=shutil.copyfile)
    noticed = []
    if check_damage(command, copy, keys):
        noticed.append("damage")
    if log.layout.durable < log.layout.end:
        check_tear(command, copy, keys)
        noticed.append("a torn tail")
    if keys:
        check_wrong_keys(command, directory, keys)
        noticed.append("wrong keys")
    agreed = f"{len(records)} records to {log.layout.end:#x}"
    if Feature.STREAMS in log.layout.features.required:
        agreed += f" and {check_streams(command, directory, keys)}"
    return f"{agreed} agree; noticed {', '.join(noticed)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", metavar="PAGEWAL_BINARY", type=Path)
    parser.add_argument("directories", metavar="DIR", type=Path, nargs="+")
    arguments = parser.parse_args()
    failed = False
    for directory in arguments.directories:
        try:
            with TemporaryDirectory() as scratch:
                command = Command(arguments.binary.absolute(), Path(scratch))
                print(f"{directory}: {compare(command, directory)}")
        except (MismatchError, ReadError, OSError) as error:
            print(f"{directory}: FAILED: {error}", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
