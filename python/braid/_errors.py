"""The exceptions that carry a worker's errors."""


class InputError(ValueError):
    """An option, a file or a row is wrong. The message says which, and why."""

    __module__ = "braid"


class RunError(RuntimeError):
    """The work failed although its input was accepted: a disk is full, a rank died, or training diverged."""

    __module__ = "braid"
