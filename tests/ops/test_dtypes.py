"""Which dtype comes out, and that nothing is lost on the way."""

import ml_dtypes
import numpy as np
import pytest

import transom as tr
from tests import cases, reference
from tests.cases import OPS, Case
from tests.libraries import NUMPY, STRICT, each_library

MAXIMA = ("max_pool", "adaptive_max_pool")
DTYPES = ["float16", "bool", "uint8", "int16", "int32", "uint32", "int64", "uint64", "complex64"]


def parameters():
    for op in OPS:
        for dtype in DTYPES:
            if dtype == "complex64" and op in (*MAXIMA, "lp_pool"):
                continue
            yield pytest.param(op, dtype, NUMPY, id=f"{op}-{dtype}-numpy")
            if dtype in ("bool", "uint8", "int32", "complex64"):
                yield pytest.param(op, dtype, STRICT, id=f"{op}-{dtype}-strict")


@pytest.mark.parametrize(("op", "dtype", "lib"), list(parameters()))
def test_values_and_dtype_match_the_reference(op, dtype, lib):
    for case in cases.sample(op, 8, dtype=dtype, ranks=(1, 2)):
        lib.check(case)


@each_library
@pytest.mark.parametrize(
    ("dtype", "mean"),
    [("bool", "float32"), ("uint8", "float32"), ("int16", "float32"), ("int32", "float64")],
)
def test_integers_sum_wide_and_average_in_floating_point(lib, dtype, mean):
    def dtype_of(op, x, *args, **kwargs):
        return lib.to_numpy(op(x, *args, layout="W", **kwargs)).dtype

    x, patches = lib.asarray(np.ones(4, dtype)), lib.asarray(np.ones((2, 2), dtype))
    assert dtype_of(tr.patches, x, 2) == dtype_of(tr.max_pool, x, 2) == dtype
    assert dtype_of(tr.conv, x, x) == dtype_of(tr.fold, patches, 2, output_size=3) == "int64"
    assert dtype_of(tr.avg_pool, x, 2) == dtype_of(tr.lp_pool, x, 2) == mean
    assert dtype_of(tr.adaptive_avg_pool, x, 2) == mean
    assert dtype_of(tr.fold, patches, 2, output_size=3, reduce="mean") == mean


@pytest.mark.parametrize("op", ["conv", "conv_transpose", "conv_kernel_grad"])
@pytest.mark.parametrize(
    ("first", "second", "result", "lib"),
    [
        (first, second, result, lib)
        for first, second, result in [
            ("uint8", "float32", "float32"),
            ("int64", "float32", "float32"),
            ("uint8", "float64", "float64"),
            ("uint8", "float16", "float16"),
            ("uint8", "int8", "int64"),
            ("float32", "float64", "float32"),
            ("float64", "float32", "float64"),
            ("float16", "float32", "float16"),
            ("float32", "int64", "float32"),
            ("complex64", "float32", "complex64"),
        ]
        for lib in [NUMPY, STRICT][: 1 if "float16" in (first, second) else 2]
    ],
    ids=str,
)
def test_mixed_dtypes(op, first, second, result, lib):
    for case in cases.sample(op, 4, dtype="uint8", ranks=(1, 2)):
        x = case.args[0]
        case = case.map(lambda array, x=x: array.astype(first if array is x else second))
        assert case.expected[0].dtype == result
        lib.check(case)


@each_library
def test_a_numpy_kernel_and_bias_may_accompany_any_x(lib):
    for op in ("conv", "conv_transpose"):
        for case in cases.sample(op, 8):
            x = case.args[0]
            result = case.run(tr, lambda array, x=x: lib.asarray(array) if array is x else array)
            case.check(result, lib.to_numpy)


@each_library
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
@pytest.mark.parametrize("op", OPS)
def test_integers_at_the_ends_of_their_range_stay_exact(op, dtype, lib):
    info = np.iinfo(dtype)
    low, high = info.min, info.max
    if dtype == "int64" and op not in ("patches", "max_unpool", *MAXIMA):
        low, high = 0, 2**54  # Sums must still fit, but not in a float64.
    ends = np.array([low, low + 1, high - 1, high], dtype)
    for case in cases.sample(op, 4, dtype=dtype, ranks=(1,)):
        x = case.args[0]
        data = np.random.default_rng(0).choice(ends[2:] if "avg" in op else ends, x.shape)
        lib.check(Case(op, (data, *case.args[1:]), case.kwargs))


@each_library
@pytest.mark.parametrize("op", OPS)
def test_float64_never_passes_through_float32(op, lib):
    for case in cases.sample(op, 6, dtype="float64", ranks=(1, 2)):
        lib.check(case.map(lambda a: np.abs(a) + 1 / 3 if a.dtype.kind == "f" else a))


def test_half_precision_accumulates_in_float32():
    # In float16, 2048 + 1 is 2048, and 3000 * 100 is inf.
    ones, hundreds = np.ones(3000, "float16"), np.full(3000, 100, "float16")
    results = {
        "conv": (tr.conv(ones, ones, layout="W"), 3000),
        "kernel grad": (tr.conv_kernel_grad(ones, ones, 1, layout="W"), 3000),
        "transpose": (tr.conv_transpose(ones[None], ones.reshape(1, 1, -1), layout="WC"), 3000),
        "mean": (tr.avg_pool(hundreds, 3000, layout="W"), 100),
        "adaptive": (tr.adaptive_avg_pool(hundreds, 1, layout="W"), 100),
        "lp": (tr.lp_pool(hundreds[:2500], 2500, layout="W"), 5000),
    }
    wrapped = {"layout": "W", "output_size": 1, "padding": [(0, 2999)], "pad_mode": "wrap"}
    results["fold"] = (tr.fold(ones[None], 3000, **wrapped), 3000)
    for name, (result, expected) in results.items():
        assert result.dtype == "float16", name
        assert result.item() == expected, name


@each_library
@pytest.mark.parametrize("op", MAXIMA)
def test_complex_numbers_have_no_maximum(op, lib):
    with pytest.raises(TypeError, match="complex"):
        getattr(tr, op)(lib.asarray(np.ones(4, "complex64")), 2, layout="W")


@each_library
def test_lp_pool_takes_the_magnitude_of_complex_numbers(lib):
    y = tr.lp_pool(lib.asarray(np.array([3 + 4j, -12j])), 2, layout="W")
    np.testing.assert_allclose(lib.to_numpy(y), [13])


BIT_PATTERNS = [
    "uint8", "float16", "float32", "float64", "int64", "complex64", "complex128", "datetime64[ns]",
    "timedelta64[s]", "S3", "S16", "V5", [("id", "int16"), ("position", "float32", 3)],
]  # fmt: skip


@pytest.mark.parametrize("dtype", BIT_PATTERNS, ids=str)
def test_patches_copies_every_bit(dtype):
    dtype = np.dtype(dtype)
    for case in cases.sample("patches", 12):
        x, window = case.args
        kwargs = {"pad_mode": "wrap"} | case.kwargs
        kwargs.pop("pad_value", None)
        modes = np.array(kwargs["pad_mode"])
        kwargs["pad_mode"] = np.where(modes == "constant", "edge", modes).tolist()
        raw = np.random.default_rng(0).integers(0, 256, (x.size, dtype.itemsize), np.uint8)
        raw[::3] |= 0x7F  # Among floats, many NaNs with payloads.
        raw[::3, -2:-1] |= 0xF0
        y = tr.patches(raw.view(dtype).reshape(x.shape), window, **kwargs)
        sources = reference.patches(np.arange(x.size).reshape(x.shape), window, **kwargs)
        assert (y.dtype, y.shape) == (dtype, sources.shape), case
        assert y.tobytes() == raw[sources].tobytes(), case


@pytest.mark.parametrize(
    ("x", "pad_value"),
    [
        (np.array(["ant", "bee", "é"]), "-"),
        (np.array([b"ant", b"bee", b""]), b"-"),
        (np.array(["2001-02-03", "NaT", "1969-12-31"], "datetime64[D]"), np.datetime64("NaT", "D")),
        (np.array([1, 2, 3], "timedelta64[s]"), np.timedelta64(-1, "s")),
        (np.array([(1, 0.5), (2, 1.5), (3, 2.5)], "int8, float64"), (-1, 9.0)),
        (np.array([False, True, False]), True),
        (np.array([1, 2, 3], "int64"), 2**63 - 1),
        (np.array([1, 2, 3], "uint64"), 2**64 - 1),
        (np.array([1, 2, 3], "float32"), -0.0),
        (np.array([1, 2, 3], "float32"), np.nan),
        (np.array([1, 2, 3], "float16"), -np.inf),
        (np.array([1, 2, 3], "complex64"), 2 - 1j),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_pad_value_is_in_the_dtype_of_x(x, pad_value):
    pad = np.array([pad_value], x.dtype)
    expected = np.concatenate([pad, x, pad])[[0, 1, 1, 2, 2, 3, 3, 4]]
    y = tr.patches(x, 2, layout="W", padding=1, pad_value=pad_value)
    assert (y.dtype, y.shape) == (x.dtype, (4, 2))
    assert y.tobytes() == expected.tobytes()


@pytest.mark.parametrize("pad_mode", ["constant", "reflect", "wrap"])
@pytest.mark.parametrize("shape", [(1, 2**22 + 5), (2**13 + 1, 2**9)])
def test_a_kernel_gradient_of_16_bits_is_exact_beyond_what_float64_holds(shape, pad_mode):
    rng = np.random.default_rng(0)
    x = rng.integers(60_000, 2**16, shape, "uint16")
    grad = rng.integers(60_000, 2**16, shape, "uint16")
    padded = np.pad(x.astype("int64"), [(0, 0), (1, 1)], pad_mode)
    expected = [(padded[:, i : i + shape[1]] * grad).sum() for i in range(3)]
    found = tr.conv_kernel_grad(x, grad, 3, layout="NW", padding=1, pad_mode=pad_mode)
    assert found.tolist() == expected and min(expected) > 2**53


@pytest.mark.parametrize("op", ["fold", "conv_transpose", "conv_kernel_grad"])
@pytest.mark.parametrize("bits", [4, 20, 45, 54])
def test_integer_adjoints_are_exact_in_whichever_dtype_they_are_summed(op, bits):
    for case in cases.sample(op, 12, dtype="int64", ranks=(1, 2), covered=op == "fold"):
        x, *others = case.args
        case = Case(op, (x * 2**bits + 1, *others), case.kwargs)
        case = case.using(reduce="sum") if op == "fold" else case
        with tr.engine("kernels"):
            case.check(case.run(tr))


def test_patches_of_python_objects():
    x = np.array([None, "two", 3.0], object)
    y = tr.patches(x, 2, layout="W", padding="same", pad_value=-1)
    assert y.tolist() == [[None, "two"], ["two", 3.0], [3.0, -1]]


@pytest.mark.parametrize("bits", [8, 25, 26, 29])
def test_a_large_integer_convolution_is_exact_on_both_sides_of_what_float64_holds(bits):
    rng = np.random.default_rng(bits)
    x, kernel = [rng.integers(2**bits - 9, 2**bits, size) for size in (4000, 8)]
    y = tr.conv(-x, kernel, layout="W", bias=1)
    assert y.dtype == "int64" and np.array_equal(y, 1 - np.correlate(x, kernel))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16"])
@pytest.mark.parametrize("padding", [1, 3])
def test_large_integer_maxima_with_indices_agree_with_those_of_a_wide_type(dtype, padding):
    x = np.random.default_rng(0).integers(-3, 3, (150, 150)).astype(dtype)
    settings = {"layout": "HW", "padding": padding, "return_indices": True}
    values, indices = tr.max_pool(x, 3, **settings)
    wide, expected = tr.max_pool(x.astype("int64"), 3, **settings)
    lowest = 0 if dtype == "bool" else np.iinfo(dtype).min
    assert values.dtype == dtype and np.array_equal(values, np.maximum(wide, lowest))
    assert np.array_equal(indices, expected)
    assert np.array_equal(
        tr.adaptive_max_pool(x, 70, layout="HW"), tr.adaptive_max_pool(x * 1.0, 70, layout="HW")
    )


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("bfloat16", 0.5), ("float8_e4m3fn", 0.5), ("float16", 0.5), ("longdouble", 0.5),
     ("clongdouble", 0.5j), ("int4", -3)],
)  # fmt: skip
@pytest.mark.parametrize("x_dtype", ["float32", "uint8"])
def test_a_kernel_of_a_dtype_that_the_library_lacks_keeps_its_values(x_dtype, dtype, value):
    kernel = np.full(2, value, getattr(ml_dtypes, dtype, dtype))
    y = tr.conv(STRICT.asarray(np.ones(3, x_dtype)), kernel, layout="W")
    assert STRICT.to_numpy(y).tolist() == [2 * value] * 2


@pytest.mark.parametrize("dtype", ["datetime64[s]", "timedelta64[s]", "U1", object])
def test_a_kernel_that_holds_no_numbers_is_not_taken_for_integers(dtype):
    with pytest.raises(TypeError, match="has no dtype like"):
        tr.conv(STRICT.asarray(np.ones(3)), np.ones(2, int).astype(dtype), layout="W")
