"""One module a library.

`draw(op, d)` gives an input, a kernel and settings, or `None` where the library is itself wrong.
`run(call)` computes the call in the real library, and `asarray` makes one of its arrays.
"""
