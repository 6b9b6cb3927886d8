"""The tile grid, its execution, resumable output and stitching."""
