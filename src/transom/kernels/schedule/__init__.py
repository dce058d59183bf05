"""Turns a call into tables for a kernel: how to cut the work, and where things go in scratch.

Nothing here imports Numba, and nothing depends on the number of threads. Costs are in cycles of a
core that does one vector multiply-add a cycle; only their ratios matter.
"""
