"""One writer per output format. Each takes a temporary path and a ``WriteJob``."""
