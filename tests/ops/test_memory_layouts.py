"""How an array lies in memory changes no value; inputs are neither written to nor aliased."""

import itertools

import numpy as np
import pytest

import transom as tr
from tests import cases
from tests.cases import OPS, Case, results
from tests.libraries import NUMPY, each_library


def strided(array):
    spread = np.full([2 * size + 1 for size in array.shape], 99, array.dtype)
    view = spread[(slice(1, None, 2),) * array.ndim]
    view[...] = array
    return view


def cropped(array):
    """Rows are contiguous, but apart from each other."""
    return np.pad(array, 1, constant_values=99)[(slice(1, -1),) * array.ndim]


def reversed_(array):
    return np.flip(np.flip(array).copy())


def rotated(array):
    """Such as a channels-last array seen as channels-first."""
    axis = min(1, array.ndim - 1)
    return np.moveaxis(np.moveaxis(array, axis, -1).copy(), -1, axis)


def broadcast_first(array):
    return np.broadcast_to(array[:1], array.shape)


def broadcast_last(array):
    return np.broadcast_to(array[..., :1], array.shape)


def unaligned(array):
    view = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def record_field(array):
    """The strides are no multiple of the item size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


def byte_swapped(array):
    return array.astype(array.dtype.newbyteorder())


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


VIEWS = [
    strided, cropped, reversed_, rotated, np.asfortranarray, broadcast_first, broadcast_last,
    unaligned, record_field, byte_swapped, read_only,
]  # fmt: skip


def check(case):
    result = results(case.run(tr))
    if case.op == "patches":  # It copies bits, so it may keep their order.
        result = tuple(array.astype(array.dtype.newbyteorder("="), copy=False) for array in result)
    case.check(result, NUMPY.to_numpy)


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.__name__)
@pytest.mark.parametrize("op", OPS)
def test_views_give_the_same_values(op, view):
    for seed in range(6):
        case = cases.generate(op, seed, ranks=(1, 2, 3), dtype=("float32", "float64")[seed % 2])
        check(case.map(view))


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.__name__)
@pytest.mark.parametrize("op", ["conv", "conv_transpose", "conv_kernel_grad", "max_unpool"])
def test_any_one_argument_may_be_a_view(op, view):
    rng = np.random.default_rng(0)
    x, other, kernel, bias = (
        rng.integers(-5, 6, shape).astype("float32")
        for shape in [(2, 4, 5, 3), (2, 4, 5, 3), (3, 3, 3, 3), 3]
    )
    args, kwargs = {
        "conv_kernel_grad": ((x, other, 3), {"padding": "same"}),
        "max_unpool": ((x, rng.integers(0, 36, x.shape)), {"output_size": 6}),
    }.get(op, ((x, kernel), {"bias": bias}))
    case = Case(op, args, kwargs | {"layout": "NHWC"})
    for chosen in case.arrays:
        check(case.map(lambda array, chosen=chosen: view(array) if array is chosen else array))


@pytest.mark.parametrize("op", OPS)
def test_memory_mapped_files_give_the_same_values(op, tmp_path):
    paths = (tmp_path / f"{number}.npy" for number in itertools.count())

    def mapped(array):
        np.save(path := next(paths), array)
        return np.load(path, mmap_mode="r")

    for case in cases.sample(op, 4):
        case.check(case.run(tr, mapped))


def identity_calls(dtype):
    """Calls whose result equals their input, where returning a view is most tempting."""
    x = np.arange(6).reshape(1, 2, 3, 1).astype(dtype)
    kernel = np.ones((1, 1, 1, 1), dtype)
    for op, args, kwargs in [
        ("patches", (x, 1), {}),
        ("patches", (x, (2, 3)), {}),
        ("patches", (x, 1), {"padding": [(-1, 0), 0]}),
        ("fold", (x.reshape(1, 2, 3, 1, 1, 1), 1), {"output_size": (2, 3)}),
        ("fold", (x.reshape(1, 1, 1, 2, 3, 1), (2, 3)), {"output_size": (2, 3)}),
        ("conv", (x, kernel), {}),
        ("conv_transpose", (x, kernel), {}),
        ("max_pool", (x, 1), {}),
        ("max_pool", (x, 1), {"return_indices": True}),
        ("avg_pool", (x, 1), {}),
        ("lp_pool", (x, 1), {"p": 1}),
        ("max_unpool", (x, x.astype("int64")), {"output_size": (2, 3)}),
        ("adaptive_avg_pool", (x, (2, 3)), {}),
        ("adaptive_max_pool", (x, (2, 3)), {}),
    ]:
        yield Case(op, args, kwargs | {"layout": "NHWC"})


def assert_inputs_stay_apart(case, lib):
    inputs = []

    def convert(array):
        converted = lib.asarray(array.copy())
        inputs.append((converted, array))
        return converted

    for result in results(case.run(tr, convert)):
        result[...] = 99
    for converted, original in inputs:
        np.testing.assert_array_equal(lib.to_numpy(converted), original, err_msg=repr(case))


@each_library
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_result_equal_to_its_input_is_still_a_copy(lib, dtype):
    for case in identity_calls(dtype):
        assert_inputs_stay_apart(case, lib)


@each_library
@pytest.mark.parametrize("op", OPS)
def test_inputs_are_neither_written_nor_aliased(op, lib):
    for case in cases.sample(op, 10):
        assert_inputs_stay_apart(case, lib)


@pytest.mark.parametrize("op", OPS)
def test_a_later_call_leaves_an_earlier_result_alone(op):
    for case in cases.sample(op, 5):
        first = case.run(tr)
        for array in results(case.map(np.zeros_like).run(tr)):
            array[...] = 99
        case.check(first)


@pytest.mark.parametrize("first", [1, 2])
def test_batch_axes_that_lie_apart_keep_their_places(first):
    x = np.arange(first * 24, dtype="float32").reshape(first, 2, 3, 4)
    kernel, layout = np.eye(2, dtype="float32")[:, :, None], {"layout": "NC...W"}
    for y in [
        tr.max_pool(x, 1, **layout),
        tr.adaptive_avg_pool(x, 4, **layout),
        tr.conv(x, kernel, kernel_layout="OIW", **layout),
        tr.prepare(tr.conv_transpose, kernel, kernel_layout="IOW", **layout)(x),
    ]:
        np.testing.assert_array_equal(y, x)
