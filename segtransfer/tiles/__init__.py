"""Compute tiles on threads or a cluster, and store them."""
