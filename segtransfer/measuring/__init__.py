"""From a mask of any origin to tables, totals, tracings, meshes and pictures."""
