"""From one block of pixels to a feature table. Nothing here knows of files or dask."""
