"""The earlier path of these names."""

from segtransfer.io.annotations.labels import Labels, open_labels, read_scribbles

__all__ = ["Labels", "open_labels", "read_scribbles"]
