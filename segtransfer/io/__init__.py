"""Between files and lazy images, clicks and manifests."""
