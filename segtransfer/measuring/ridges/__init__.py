"""Vessels and neurites: the graph of their centrelines, its measures and its SWC file."""
