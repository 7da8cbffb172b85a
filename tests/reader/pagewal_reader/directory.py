"""Which bytes of a directory count: its segments, its start and its end."""

from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from .control import Control, State, read_control
from .errors import DamageError, ReadError, require
from .features import Features
from .frames import check_record
from .records import EPOCH_OFFSET, HEADER_SIZE, Header, Store, checksummed_header
from .segments import ArchiveStamp, Segment, Space, list_segments, read_segment


@dataclass(frozen=True)
class Layout:
    control: Control | None
    """None for an archive."""
    store: Store
    features: Features
    history: int
    first: int
    durable: int
    """The mark or the highest claim, whichever is higher."""
    end: int
    torn: bool


def survey(directory: Path) -> Layout:
    files = list_segments(directory)
    if (directory / "control").exists():
        return _survey_log(read_control(directory / "control"), files)
    if (directory / "control.copying").exists() or not files:
        raise ReadError(f"{directory} holds no log")
    return _survey_archive(files)


def _segments(files: dict[int, Path], lowest: int, highest: int) -> list[Path]:
    for number in range(lowest, highest + 1):
        require(number in files, f"segment {number:#x} is missing")
    return [files[number] for number in range(lowest, highest + 1)]


def _survey_log(control: Control, files: dict[int, Path]) -> Layout:
    identity, required = control.identity, control.features.required
    paths = _segments(files, control.oldest, control.highest)
    for path in paths:
        segment = read_segment(path, identity)
        if segment.number >= control.mark // identity.segment_size:
            require(
                segment.features.required in required,
                f"the control file is stale: it lacks a feature of {path.name}",
            )
    for number, path in files.items():
        if number > control.highest:
            _check_half_prepared(control, path)

    def epoch_fits(header: Header) -> bool:
        if header.lsn >= control.epoch_start:
            return header.epoch == control.epoch
        return header.epoch <= control.epoch

    store = Store(Space(identity, control.oldest, paths), required, epoch_fits)
    durable, end, torn = control.mark, control.mark, False
    if control.state is State.NOT_CLOSED:
        durable, end, torn = _end_after_crash(control, store)
    return Layout(
        control,
        store,
        control.features,
        control.history,
        control.first,
        durable,
        end,
        torn,
    )


def _check_half_prepared(control: Control, path: Path) -> None:
    """A segment above `highest` holds no header of the control file's epoch or later."""
    try:
        segment = read_segment(path, control.identity)
    except DamageError:
        return
    space = Space(control.identity, segment.number, [path])
    start = segment.number * control.identity.segment_size
    content = space.read(start, space.limit - start)
    for at in range(len(content) - HEADER_SIZE + 1):
        epoch = content[at + EPOCH_OFFSET : at + EPOCH_OFFSET + 4]
        if int.from_bytes(epoch, "little") >= control.epoch:
            require(
                checksummed_header(space, start + at) is None,
                f"the control file is stale: {path.name} holds records",
            )


def _end_after_crash(control: Control, store: Store) -> tuple[int, int, bool]:
    """How far the log is durable, its end, and whether a header lies past that."""
    durable = end = stopped = control.mark
    for header, payload in store.walk(control.mark):
        check_record(header, payload, control.features.keys)
        durable, stopped = max(durable, header.claim), header.end
        if header.ends_batch and header.end % control.pad_unit == 0:
            end = header.end
    tail = list(store.search(end, control.epoch))
    for header in tail:
        if store.payload(header) is not None:
            durable = max(durable, header.claim)
    require(durable <= end, f"the record at {stopped:#x} is bad, but was durable")
    return durable, end, bool(tail)


def _archive_stamp(segment: Segment) -> ArchiveStamp:
    if segment.stamp is None:
        raise DamageError(f"{segment.path.name} has no control file")
    return segment.stamp


def _survey_archive(files: dict[int, Path]) -> Layout:
    """An archive ends with its last segment, which may cut a batch."""
    lowest = min(files)
    paths = _segments(files, lowest, max(files))
    identity = read_segment(paths[0], None).identity
    segments = [read_segment(path, identity) for path in paths]
    stamps = {segment.number: _archive_stamp(segment) for segment in segments}
    history = stamps[lowest].history
    require(
        all(stamp.history == history for stamp in stamps.values()),
        "the archive mixes histories",
    )
    features = reduce(Features.followed_by, (segment.features for segment in segments))

    def epoch_fits(header: Header) -> bool:
        return header.epoch <= stamps[header.lsn // identity.segment_size].epoch

    store = Store(Space(identity, lowest, paths), features.required, epoch_fits)
    limit = store.space.limit
    known = [stamp.boundary for stamp in stamps.values() if stamp.boundary <= limit]
    first, end = min(known, default=limit), _end_of_archive(store, known)
    return Layout(None, store, features, history, first, end, end, False)


def _end_of_archive(store: Store, boundaries: list[int]) -> int:
    """The last batch end. Only the limit may stop the walk."""
    limit = store.space.limit
    end = stopped = max(boundaries, default=limit)
    for header, _ in store.walk(end):
        stopped = header.end
        if header.ends_batch:
            end = header.end
    cut = store.header(stopped)
    require(
        stopped + HEADER_SIZE > limit or (cut is not None and cut.end > limit),
        f"the record at {stopped:#x} is bad",
    )
    return end
