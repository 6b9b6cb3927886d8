"""Synthetic images with their truth, and the demo that uses them."""
