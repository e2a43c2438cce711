"""Compiles nets for an H100 on a machine that has none, and reads their costs from the compiled programs."""
