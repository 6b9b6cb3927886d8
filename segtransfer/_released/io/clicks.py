"""The earlier path of these names."""

from segtransfer.io.annotations.clicks import Clicks, image_keys, read_clicks, write_clicks

__all__ = ["Clicks", "image_keys", "read_clicks", "write_clicks"]
