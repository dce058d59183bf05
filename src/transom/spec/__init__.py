"""What the operations are, and what a library or an implementation must provide to compute them.

Nothing here computes on an array. `operations.py` defines each operation once, and its planner
turns a caller's settings into a `Call`, which any `Implementation` on any `Backend` can be given.
"""
