"""Estimators on feature tables. Nothing here knows of images."""
