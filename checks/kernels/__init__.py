"""Tests the CPU's kernels like C: random shapes beside XLA's own operations, with guard pages around every buffer."""
