"""The GPU kernels, written in Triton. Like the CPU's, they work on addresses and know no library.

Only `executable` and the `_code` files import Triton, and nothing imports those before a launch.
"""
