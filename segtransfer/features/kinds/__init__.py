"""The kinds of feature. A recipe names a module of this package, which defines ``Features``."""
