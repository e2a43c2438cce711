"""Runs the recorded cases and then the benchmark on a GPU, within a deadline, and writes one report."""
