"""Metrics, overlays, plots and reports."""
