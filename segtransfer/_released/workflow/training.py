"""The earlier path of these names."""

from segtransfer.model.training import train, train_from_manifest

__all__ = ["train", "train_from_manifest"]
