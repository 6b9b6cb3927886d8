"""Measure an image, and bring it to the scale and grey range that features expect."""
