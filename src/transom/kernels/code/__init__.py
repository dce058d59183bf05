"""The kernels, as Numba functions. Importing any of these modules imports Numba.

They work on raw addresses and check no bounds: `schedule/` is what keeps them in range. The first
argument of a kernel that does arithmetic is a zero of the element type.
"""
