"""The earlier path of these names."""

from segtransfer.evaluation.overlay import overlay_colours, write_overlay

__all__ = ["overlay_colours", "write_overlay"]
