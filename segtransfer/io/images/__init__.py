"""Open image files and arrays lazily."""
