"""The GPU kernels, and the choices that are made for accelerators.

`make test` runs what needs no device. `make gpu` runs the files `on_*.py`, and the conformance
suite, on a real one.
"""
