"""Loads data on the host, from files to NumPy arrays."""
