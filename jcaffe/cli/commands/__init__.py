"""Holds one module for each command, named after it.

A module has `declare(parser)`, which adds its flags, and `main(arguments)`, which runs it or raises `Error`. Its
docstring is the command's line in `--help`.
"""
