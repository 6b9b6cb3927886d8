"""The kinds of feature that the classifier works on. Nothing here knows of files or dask."""
