"""One reader per family of formats. Each returns a ``Stored`` and reads no pixels."""
