"""From normalised pixels to each class's log-odds: by the classifier, or by the network."""
