"""Synthetic images with their truth, to try segtransfer without data of your own."""

from segtransfer.examples.synthetic import EM_SPACING_NM, em_stack, simulated_clicks, vessels

__all__ = ["EM_SPACING_NM", "em_stack", "simulated_clicks", "vessels"]
