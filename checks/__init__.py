"""Checks that take too long for the test suite. docs/reliability.md has their commands and figures."""
