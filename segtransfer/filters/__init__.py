"""General filters on float32 (z, y, x) blocks. Nothing here knows of files or recipes."""
