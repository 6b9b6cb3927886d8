"""Recipes and models: train, adapt, suggest and segment."""
