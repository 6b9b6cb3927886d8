"""The classifier: a shared-support-vector machine on each extractor's features."""
