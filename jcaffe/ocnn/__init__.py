"""Implements O-CNN: nets that convolve over octrees. The core reaches it only through `plugin`."""
