"""The errors that the shells show without a traceback."""


class InputError(ValueError):
    """A mistake that the user can mend: one line on what arrived, what was needed and the fix."""


class Cancelled(Exception):
    """The user stopped the work."""
