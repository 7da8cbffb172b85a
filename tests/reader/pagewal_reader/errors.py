"""The ways in which a directory fails to read."""


class ReadError(Exception):
    """Any failure, including a position or directory that holds no log."""


class DamageError(ReadError):
    """Durable data is bad or missing, or breaks a rule of the format."""


class UnsupportedError(ReadError):
    """The checksums pass, but the content is of a later format."""


class WrongKeyError(ReadError):
    """A key that the log needs is missing, or fails its check value."""


def require(holds: bool, otherwise: str) -> None:
    """Report damage unless a rule holds."""
    if not holds:
        raise DamageError(otherwise)
