"""Measurements of the unmodified daemon. `python -m benchmarks --help` lists them."""
