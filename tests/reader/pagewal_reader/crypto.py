"""Key derivation, check values, and the opening of frames and notes."""

import struct
from collections.abc import Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .blocks import Identity
from .control import Control
from .errors import DamageError, WrongKeyError, require
from .features import KeyTable
from .frames import Frame


class Keyring:
    """The user's keys, each proven by its check value."""

    def __init__(
        self, identity: Identity, table: KeyTable | None, keys: Mapping[int, bytes]
    ) -> None:
        self._identity = identity
        self._table = table
        self._keys = dict(keys)
        if table:
            self._prove(table)

    def frame_body(self, frame: Frame) -> bytes:
        if frame.seal is None:
            return frame.stored_body
        lsn, key_id = frame.header.lsn, frame.seal.key_id
        require(
            self._table is not None and self._table.names(key_id),
            f"the frame at {lsn:#x} names key {key_id}, which has no entry",
        )
        segment = lsn // self._identity.segment_size
        key = self._derive(key_id, frame.seal.salt, b"pagewal frame", segment, 32)
        return _open(key, lsn, frame.stored_body, frame.header.raw[:16] + frame.prefix)

    def note(self, control: Control) -> bytes:
        seal = control.note_seal
        if seal is None:
            return control.stored_note
        key = self._derive(seal.key_id, seal.salt, b"pagewal note", 0, 32)
        return _open(key, control.checkpoint, control.stored_note + seal.tag, None)

    def _prove(self, table: KeyTable) -> None:
        for entry in table.entries:
            if entry.key_id in self._keys and entry.check != self._derive(
                entry.key_id, None, b"pagewal check", table.plain_until, 8
            ):
                raise WrongKeyError(f"wrong key for id {entry.key_id}")

    def _derive(
        self, key_id: int, salt: bytes | None, label: bytes, number: int, size: int
    ) -> bytes:
        if key_id not in self._keys:
            raise WrongKeyError(f"no key for id {key_id}")
        info = label + struct.pack("<QIQ", self._identity.log_id, key_id, number)
        return HKDF(SHA256(), size, salt, info).derive(self._keys[key_id])


def _open(key: bytes, lsn: int, sealed: bytes, associated: bytes | None) -> bytes:
    try:
        return AESGCM(key).decrypt(lsn.to_bytes(12, "little"), sealed, associated)
    except InvalidTag as error:
        raise DamageError(f"what is sealed at {lsn:#x} fails its GCM tag") from error
