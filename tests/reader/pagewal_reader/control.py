"""The control file."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from .blocks import BLOCK_SIZE, Identity, is_power_of_two, parse_block
from .errors import DamageError, UnsupportedError, require
from .features import (
    LATEST_TIME_TAG,
    NOTE_SEAL_TAG,
    SLOT_LIMITS_TAG,
    Feature,
    Features,
)

_FIELDS = struct.Struct("<QQIIQQQQQQII")
_SLOT = struct.Struct("<QI64s")
_LIMIT = struct.Struct("<BQ")
_LIMITED, _LOST = 1, 2
_NOTE_SEAL = struct.Struct("<I16s16s")


class State(IntEnum):
    NOT_CLOSED = 1
    CLOSED = 2
    BACKUP = 3


@dataclass(frozen=True)
class NoteSeal:
    key_id: int
    salt: bytes
    tag: bytes


@dataclass(frozen=True)
class Slot:
    lsn: int
    limit: int | None
    is_lost: bool


@dataclass(frozen=True)
class Control:
    identity: Identity
    features: Features
    sequence: int
    history: int
    state: State
    epoch: int
    epoch_start: int
    pad_unit: int
    mark: int
    oldest: int
    highest: int
    checkpoint: int
    stored_note: bytes
    note_seal: NoteSeal | None
    slots: dict[str, Slot]

    @property
    def held(self) -> list[int]:
        """The positions of the slots that are not lost."""
        return [slot.lsn for slot in self.slots.values() if not slot.is_lost]

    @property
    def first(self) -> int:
        """The lowest LSN that the log keeps."""
        return min([self.checkpoint, *self.held])

    @property
    def limit(self) -> int:
        return (self.highest + 1) * self.identity.segment_size


def read_control(path: Path) -> Control:
    """The valid copy with the higher sequence number."""
    content = path.read_bytes()
    copies, faults = [], []
    for offset in (0, 65536):
        try:
            copies.append(_parse_copy(content[offset : offset + BLOCK_SIZE]))
        except DamageError as fault:
            faults.append(str(fault))
    require(bool(copies), f"no valid control block: {'; '.join(faults)}")
    return max(copies, key=lambda copy: copy.sequence)


def _parse_copy(block: bytes) -> Control:
    identity, features = parse_block(block, b"pagewalC")
    (
        sequence,
        history,
        state,
        epoch,
        epoch_start,
        pad_unit,
        mark,
        oldest,
        highest,
        checkpoint,
        note_length,
        slot_count,
    ) = _FIELDS.unpack_from(block, 32)
    if state not in list(State):
        raise UnsupportedError(f"state {state}")
    require(note_length <= 256, "the note is too long")
    require(slot_count <= 32, "too many slots")
    control = Control(
        identity=identity,
        features=features,
        sequence=sequence,
        history=history,
        state=State(state),
        epoch=epoch,
        epoch_start=epoch_start,
        pad_unit=pad_unit,
        mark=mark,
        oldest=oldest,
        highest=highest,
        checkpoint=checkpoint,
        stored_note=block[112 : 112 + note_length],
        note_seal=_note_seal(features, note_length),
        slots=_slots(block[368 : 368 + slot_count * _SLOT.size], features),
    )
    _check(control)
    return control


def _limits(features: Features, count: int) -> bytes:
    raw = features.extensions.get(SLOT_LIMITS_TAG)
    if Feature.SLOT_LIMITS not in features.required:
        require(raw is None, "slots' limits without their bit")
        return bytes(count * _LIMIT.size)
    require(len(raw or b"") == count * _LIMIT.size, "the limits have a bad length")
    return raw or b""


def _slots(area: bytes, features: Features) -> dict[str, Slot]:
    slots = {}
    limits = _LIMIT.iter_unpack(_limits(features, len(area) // _SLOT.size))
    for (lsn, length, name), (flags, most) in zip(
        _SLOT.iter_unpack(area), limits, strict=True
    ):
        require(flags <= _LIMITED | _LOST, "a slot has unknown flags")
        slot = Slot(lsn, most if flags & _LIMITED else None, bool(flags & _LOST))
        require(length <= len(name), "a slot's name is too long")
        try:
            slots[name[:length].decode()] = slot
        except UnicodeDecodeError as error:
            raise DamageError("a slot's name is not UTF-8") from error
    return slots


def _note_seal(features: Features, note_length: int) -> NoteSeal | None:
    raw = features.extensions.get(NOTE_SEAL_TAG)
    if features.keys is None or note_length == 0:
        require(raw is None, "a seal with no encrypted note")
        return None
    if raw is None or len(raw) != _NOTE_SEAL.size:
        raise DamageError("the note's seal is missing or has a bad length")
    seal = NoteSeal(*_NOTE_SEAL.unpack(raw))
    require(features.keys.names(seal.key_id), "the note's key has no entry")
    return seal


def _check(control: Control) -> None:
    identity, features = control.identity, control.features
    require(control.sequence < 1 << 63, "the sequence is too high")
    require(control.epoch != 0, "the epoch is 0")
    require(is_power_of_two(control.pad_unit, 1, identity.page_size), "bad pad unit")
    require(
        1 <= control.oldest == control.first // identity.segment_size,
        "the oldest segment does not hold the lowest of checkpoint and slots",
    )
    require(control.highest >= control.oldest - 1, "the highest segment is too low")
    positions = [slot.lsn for slot in control.slots.values()]
    positions += [control.checkpoint, control.epoch_start]
    require(
        max(positions) <= control.mark <= control.limit <= 1 << 60,
        "positions are out of order",
    )
    if (time := features.extensions.get(LATEST_TIME_TAG)) is not None:
        require(
            Feature.TIMES in features.required and len(time) == 8, "bad latest time"
        )
