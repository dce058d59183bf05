"""The kernels for CPUs.

A *schedule* is plain Python that cuts a call into tiles and writes tables; the module beside it
whose name ends in `_code` is the Numba function that follows them. Schedules never import Numba
and never depend on the number of threads. Their costs are in cycles of a core that does one vector
multiply-add a cycle, and only the ratios matter.

Code works on raw addresses and checks no bounds: its schedule is what keeps it in range. The first
argument of code that does arithmetic is a zero of the element type.
"""
