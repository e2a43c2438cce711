"""Host-side data: files to NumPy arrays."""
