"""Compare a mask with the truth."""
