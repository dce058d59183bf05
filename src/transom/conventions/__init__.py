"""Each library's settings, read into an `OperationSpec` and written back, in integers alone.

A library's module has a reader for each operation, which takes the `Shapes` of the call and then
the library's own settings, with its own names and defaults. Its `write` goes the other way: it
gives the arguments of one call that computes an operation exactly, or `None` if there are none.
"""
