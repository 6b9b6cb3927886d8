"""Error bars for a mask, from a person's answers at random points."""
