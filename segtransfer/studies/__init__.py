"""Many images as one study: a batch, its tables and its report."""
