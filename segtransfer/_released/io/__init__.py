"""Forwards earlier import paths."""
