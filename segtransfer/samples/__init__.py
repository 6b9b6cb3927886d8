"""Draw labelled and unlabelled samples from images, and keep them by domain."""
