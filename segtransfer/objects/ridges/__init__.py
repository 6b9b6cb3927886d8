"""Vessels and neurites: their centrelines, the graph of those, and its measures."""
