"""Generated cases as functions of their arrays, which a library can trace and differentiate."""

import numpy as np

import transom as tr


def as_function(case, module=tr):
    """Return the function that makes the call with other arrays in place of `case.arrays`."""

    def function(*arrays):
        given = {id(old): new for old, new in zip(case.arrays, arrays, strict=True)}
        return case.map(lambda old: given[id(old)]).run(module)

    return function


def check(lib, case, atol=0):
    """Assert that the library gives the reference's shapes, values and dtypes."""
    actual = lib.run(as_function(case), *case.arrays)
    wanted = [lib.narrowed(array.dtype.name) for array in case.expected]
    assert [array.dtype.name for array in actual] == wanted, case
    for got, want in zip(actual, case.expected):
        assert got.shape == want.shape, case
        if got.dtype.kind in "fc":
            # Sums are exact; only a division or a power rounds, in at least single precision.
            rtol = (1 if got.dtype == np.float16 else 32) * float(np.finfo(got.dtype).eps)
            np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=repr(case))
        else:
            np.testing.assert_array_equal(got, want, err_msg=repr(case))
