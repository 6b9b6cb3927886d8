"""The errors that the shells show without a traceback."""

from segtransfer._wording import Option


class InputError(ValueError):
    """A mistake that the user can mend. Its one line says what was wrong, and how to mend it.

    As in ``logging``, further arguments fill in the ``%s`` of the first. The keywords among them
    are listed in ``options``, and the command line and the panel show their own words for those.

    Examples
    --------
    >>> from segtransfer import InputError, open_image
    >>> try:
    ...     open_image("missing.tif")
    ... except InputError as error:
    ...     print(error)
    There is no image at missing.tif. Check the path.
    """

    def __init__(self, template: str = "", *values: object) -> None:
        self.template, self.values = template, values
        super().__init__(str(self))

    @property
    def options(self) -> list[str]:
        return [value.name for value in self.values if isinstance(value, Option)]

    def __str__(self) -> str:
        return self.template % self.values if self.values else self.template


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
