"""Write images, whole or not at all."""
