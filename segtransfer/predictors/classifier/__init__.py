"""From the samples of several domains to scores, and from scores to probabilities."""
