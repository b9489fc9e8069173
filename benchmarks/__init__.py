"""Races labkit's public functions against their peers. Run `python -m benchmarks --help`."""
