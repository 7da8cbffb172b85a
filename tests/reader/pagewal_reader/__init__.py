"""A reader of pagewal's files, written from docs/format.md alone.

It reads directories that no writer is changing.
"""

from .errors import DamageError, ReadError, UnsupportedError, WrongKeyError
from .log import Log, Record, Stamp

__all__ = [
    "DamageError",
    "Log",
    "ReadError",
    "Record",
    "Stamp",
    "UnsupportedError",
    "WrongKeyError",
]
