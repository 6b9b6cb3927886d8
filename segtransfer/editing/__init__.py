"""Corrections to single objects, which change nothing else and can be replayed."""
