"""The steps of the panel, of which one is shown at a time."""
