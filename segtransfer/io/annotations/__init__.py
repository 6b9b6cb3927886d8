"""Read what users say about images: clicks, labels, tracings and manifests."""
