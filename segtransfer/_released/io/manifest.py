"""The earlier path of these names."""

from segtransfer.io.annotations.manifest import Entry, Manifest, Split, read_manifest

__all__ = ["Entry", "Manifest", "Split", "read_manifest"]
