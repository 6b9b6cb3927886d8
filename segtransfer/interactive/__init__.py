"""A viewer's state: marks, fits and previews, with no Qt."""
