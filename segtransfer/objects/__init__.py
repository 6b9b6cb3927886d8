"""Number, split, thin and measure the objects of a mask, one tile at a time."""
