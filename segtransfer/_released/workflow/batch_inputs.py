"""The earlier path of these names."""

from segtransfer.batch.inputs import BatchInput, list_inputs

__all__ = ["BatchInput", "list_inputs"]
