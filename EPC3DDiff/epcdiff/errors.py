"""What the engine raises and warns with. Messages are one line, written for the user."""


class EpcdiffError(Exception):
    """A failure with a known cause."""


class InputError(EpcdiffError, ValueError):
    """A file, image or setting that cannot be used."""


class EpcdiffWarning(UserWarning):
    """The work went on, but the user should know something about the result."""
