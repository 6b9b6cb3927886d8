"""Write the results of any tile source to files, resuming after an interruption."""
