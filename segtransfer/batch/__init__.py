"""Segment many images, and report on them."""
