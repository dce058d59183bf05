"""Transom beside its peers. Run `python -m benchmarks --help` from the repository's root."""

#: Every library gets this many threads.
THREADS = 2
