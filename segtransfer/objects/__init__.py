"""Number, split and thin the objects of a mask, one tile at a time."""
