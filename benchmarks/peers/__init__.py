"""The other libraries' ways to do the work: a module a library, imported only when needed.

Each function takes NumPy arrays and returns named `Runner`s, one for each form worth trying.
Arrays are channels-last unless said. Converting inputs and kernels is never timed.
"""
