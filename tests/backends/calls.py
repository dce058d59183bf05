"""Generated cases as functions of their arrays, which a library can trace and differentiate."""

import numpy as np

import transom as tr
from tests.cases import Case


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


def make(op, shape, *args, **kwargs):
    """A call on small integers. A list among the other arguments is the shape of an array."""
    rng = np.random.default_rng(0)

    def fill(value):
        return rng.integers(-5, 6, value).astype("float32") if isinstance(value, list) else value

    kwargs = {name: fill(value) for name, value in kwargs.items()}
    return Case(op, (fill(list(shape)), *map(fill, args)), kwargs)


def separable(shape, window, **kwargs):
    x, *taps = make("conv_separable", shape, *[[size] for size in window]).args
    return Case("conv_separable", (x, taps), kwargs)


FIRST = {"layout": "NCHW", "padding": "same"}
LAST = {"layout": "NHWC", "padding": "same"}

#: Calls with enough channels, elements or taps for the ways that are chosen for speed.
TUNED = [
    make("max_pool", (3, 16, 19, 20), 3, stride=2, **FIRST),
    make("max_pool", (3, 19, 20, 16), (6, 7), stride=1, **LAST),
    make("max_pool", (3, 16, 19, 20), 5, stride=1, return_indices=True, **FIRST),
    make("max_pool", (2, 64, 130), 4, layout="NCW", stride=1, padding="same"),
    make("max_pool", (5, 40, 2000), 26, layout="NWC", stride=1),
    make("avg_pool", (3, 16, 19, 20), (5, 6), stride=1, **FIRST),
    make("avg_pool", (3, 9, 8, 80), 7, stride=(1, 2), count_padding=True, **LAST),
    make("lp_pool", (3, 19, 20, 16), 5, stride=1, **LAST),
    make("conv", (2, 6, 7, 16), [3, 3, 16, 4], stride=2, bias=[4], **LAST),
    make("conv", (2, 32, 6, 7), [4, 16, 2, 3], groups=2, pad_mode="reflect", **FIRST),
    make("conv", (2, 6, 7, 4), [5, 5, 1, 8], groups=4, **LAST),
    make("conv", (1, 6, 5, 2), [17, 17, 1, 2], groups=2, **LAST),
    make("conv_transpose", (2, 3, 4, 16), [4, 4, 3, 16], stride=2, bias=[3], **LAST),
    make("patches", (2, 2, 20, 19), 17, layout="NCHW", patch_layout="N(Chw)(HW)"),
    make("fold", (2, 27, 30), 3, output_size=(5, 6), patch_layout="N(Chw)(HW)", **FIRST),
    make("fold", (2, 2, 2, 9, 9, 3), 9, layout="NHWC", stride=4, output_size=15),
]


def name_of(case):
    return case.op
