"""Recipes: the settings of every step, as TOML files."""
