"""The lowerings of `reduce`. They take `x` in its own dtype, and give the call's `result_dtype`."""
