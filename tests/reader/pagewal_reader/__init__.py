"""A reader of pagewal's files, written from docs/format.md alone.

It reads directories that no writer is changing.
"""

from .errors import DamageError, ReadError, UnsupportedError, WrongKeyError
from .log import Log, Record, Stamp
from .streams import Stream, Streams

__all__ = [
    "DamageError",
    "Log",
    "ReadError",
    "Record",
    "Stamp",
    "Stream",
    "Streams",
    "UnsupportedError",
    "WrongKeyError",
]
