"""Import paths that the docs, notebooks and scripts of release a04305d used.

This folder is on the package's search path, so ``workflow`` here is ``segtransfer.workflow``.
Nothing else in the package imports from it.
"""
