"""A small U-Net: its layers, its training with PyTorch, and its running without."""
