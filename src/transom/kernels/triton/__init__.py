"""The GPU kernels, written in Triton. Like the CPU's, they work on addresses and know no library.

Only `code` and `executable` import Triton, and nothing imports those before the first launch.
"""
