"""The U-Net: its layers, its running, its training, and how the classifier teaches it."""
