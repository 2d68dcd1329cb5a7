"""A stand-in cluster for the demo, tests and benchmarks."""
