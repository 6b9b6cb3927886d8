"""The earlier path of these names."""

from segtransfer.batch.item import BatchSettings

__all__ = ["BatchSettings"]
