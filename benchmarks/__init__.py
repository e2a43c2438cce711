"""jcaffe beside other engines on one machine. Run `python -m benchmarks --help`."""
