"""The errors that the shells show without a traceback."""

from segtransfer._wording import for_caller


class InputError(ValueError):
    """A mistake that the user can mend. Its one line says what was wrong, and how to mend it.

    Examples
    --------
    >>> from segtransfer import InputError, open_image
    >>> try:
    ...     open_image("missing.tif")
    ... except InputError as error:
    ...     print(error)
    There is no image at missing.tif. Check the path.
    """

    def __str__(self) -> str:
        return for_caller(super().__str__())


class Cancelled(Exception):
    """Raise this from a ``progress`` function to stop the work. Finished tiles are kept.

    Examples
    --------
    >>> from segtransfer import Cancelled, examples, train
    >>> def stop(stage, done, total):
    ...     raise Cancelled
    >>> try:
    ...     train(*examples.vessels("reference"), recipe="ridges", progress=stop)
    ... except Cancelled:
    ...     print("Stopped.")
    Stopped.
    """
