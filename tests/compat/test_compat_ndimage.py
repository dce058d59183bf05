"""`compat.ndimage` against SciPy on drawn calls. `scipy_suite.py` runs SciPy's own tests."""

import inspect
import random

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

from tests.backends import libraries
from transom.backends.numpy import pieces
from transom.compat import ndimage

MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
each_function = pytest.mark.parametrize("name", ndimage.__all__)


def draw(name, seed, dtypes=("uint8", "float32", "float64", "int16", "int64")):
    """An input, and a value for each argument that the function takes."""
    rng, values = random.Random(f"{name} {seed}"), np.random.default_rng(seed)
    taken = inspect.signature(getattr(ndimage, name)).parameters
    dtype, ndim = dtypes[seed % len(dtypes)], rng.choice([1, 2, 2, 3])
    shape = [rng.randint(5, 9) for _ in range(ndim)]
    x = values.uniform(-100 * (dtype[0] != "u"), 250, shape).astype(dtype)
    axes = rng.sample(range(ndim), rng.randint(1, ndim) if "axes" in taken else 1)
    sizes = [rng.randint(3, 5) for _ in axes]

    def each(entries):
        return entries if "axes" in taken else entries[0]

    arguments = {
        "axes": axes,
        "axis": axes[0] - rng.choice([0, ndim]),
        "weights": values.integers(-3, 4, sizes) * rng.choice([1, 0.25, values.random()]),
        "size": each(sizes),
        "origin": each([rng.randint(-1, 1) for _ in axes]),
        "sigma": rng.uniform(0.5, 1.5),
        "order": each([rng.choice([0, 0, 1, 2]) for _ in axes]),
        "mode": rng.choice(MODES),
        "cval": rng.choice([0, 0, 7, 7]),
        "output": rng.choice([None, None, "float32"]),
        "rank": rng.randint(-2, 1),
        "percentile": rng.uniform(-100, 100),
    }
    if "footprint" in taken and ndim > 1 and rng.random() < 0.5:
        del arguments["size"]
        arguments["footprint"] = values.random(sizes) < 0.6
        arguments["footprint"].flat[:2] = True
    return x, {key: value for key, value in arguments.items() if key in taken}


def assert_is_scipys(y, name, x, arguments):
    expected = getattr(scipy.ndimage, name)(x, **arguments)
    assert y.dtype == expected.dtype, arguments
    # Integers may differ by one, where the exact value is whole and SciPy falls just short of it.
    atol = {"float32": 1e-3, "float64": 1e-10}.get(y.dtype.name, 1)
    assert_allclose(y.astype(float), expected, rtol=0, atol=atol, err_msg=f"{x.dtype} {arguments}")


@each_function
def test_the_signatures_are_scipys(name):
    ours, theirs = [
        [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        for function in (getattr(ndimage, name), getattr(scipy.ndimage, name))
    ]
    assert ours == theirs


@each_function
def test_drawn_calls(name):
    for seed in range(15):
        x, arguments = draw(name, seed)
        assert_is_scipys(getattr(ndimage, name)(x, **arguments), name, x, arguments)


@each_function
def test_pieces_join_without_seams(name, monkeypatch):
    monkeypatch.setattr(pieces, "ELEMENTS", 16)
    monkeypatch.setattr(pieces, "_HALOS", 1)
    for seed in range(15):
        x, arguments = draw(name, seed, ("uint8", "int16"))
        x = np.pad(x, [(0, 20 * (i == seed % x.ndim)) for i in range(x.ndim)], "reflect")
        assert_is_scipys(getattr(ndimage, name)(x, **arguments), name, x, arguments)


@each_function
def test_dask_arrays_stay_lazy(name):
    import dask.array as da

    for seed in range(2):
        x, arguments = draw(name, seed)
        lazy = getattr(ndimage, name)(da.from_array(x, 4), **arguments)
        assert_is_scipys(lazy.compute(scheduler="sync"), name, x, arguments)


@pytest.mark.parametrize("library", ["torch", "jax", "tensorflow"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_tensors(library, dtype):
    x = np.random.default_rng(0).uniform(0, 250, (6, 7)).astype(dtype)
    calls = {
        "convolve": {"weights": [[1, -2], [0, 3]], "mode": "constant", "cval": 3},
        "gaussian_gradient_magnitude": {"sigma": 0.6, "output": "float32"},
        "uniform_filter": {"size": 3},
        "percentile_filter": {"percentile": 30, "footprint": np.tri(3)},
        "laplace": {},
    }

    def tour(x):
        return tuple(getattr(ndimage, name)(x, **arguments) for name, arguments in calls.items())

    for y, (name, arguments) in zip(libraries.load(library).run(tour, x), calls.items()):
        assert_is_scipys(y, name, x, arguments)


def test_tensors_of_weights_get_their_gradient():
    import torch

    x, weights = [torch.randn(n, n, dtype=torch.float64, requires_grad=True) for n in (5, 2)]
    assert torch.autograd.gradcheck(ndimage.convolve, (x, weights), fast_mode=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32"])
def test_smoothing_keeps_every_flat_level(dtype):
    x = np.repeat(np.arange(256, dtype=dtype), 4).reshape(256, 2, 2)
    assert_array_equal(ndimage.gaussian_filter(x, 1.7, axes=(1, 2)), x)
    assert_array_equal(ndimage.uniform_filter(x, 7, axes=(1, 2)), x)


@pytest.mark.parametrize("name", ["minimum_filter", "median_filter", "gaussian_filter"])
@pytest.mark.parametrize(("dtype", "cval"), [("uint8", 2.5), ("uint8", -1), ("int16", -7.25)])
def test_a_cval_need_not_fit_the_input(name, dtype, cval):
    x = np.random.default_rng(1).integers(0, 99, (30, 30)).astype(dtype)
    ours, theirs = [
        getattr(module, name)(x, 3, mode="constant", cval=cval)
        for module in (ndimage, scipy.ndimage)
    ]
    assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", ["sobel", "prewitt", "laplace"])
@pytest.mark.parametrize("shape", [(20, 30), (6, 7, 8)])
def test_the_edges_of_a_mask(name, shape):
    x = np.random.default_rng(0).random(shape) < 0.5
    y, expected = getattr(ndimage, name)(x), getattr(scipy.ndimage, name)(x)
    assert y.dtype == bool
    assert_array_equal(y, expected.view("uint8") != 0)


def test_a_tensor_takes_only_the_result_for_a_tensor():
    import torch

    out = torch.zeros(3)
    with pytest.raises(TypeError, match="output belongs to PyTorch, but input belongs to NumPy"):
        ndimage.laplace(np.ones(3), output=out)
    assert ndimage.laplace(torch.tensor([0.0, 1, 0]), output=out) is out
    assert out.tolist() == [1, -2, 1]


def test_a_footprint_on_a_single_axis_keeps_its_holes():
    x, footprint = np.array([5, 1, 9, 3, 7, 2]), np.array([1, 0, 1, 0, 1])
    (expected,) = scipy.ndimage.median_filter(x[None], footprint=footprint[None])
    assert_array_equal(ndimage.median_filter(x, footprint=footprint), expected)


def test_a_filter_that_does_nothing_returns_a_copy():
    x = np.arange(4.0)
    for y in (
        ndimage.gaussian_filter(x, 0),
        ndimage.maximum_filter(x, 1),
        ndimage.laplace(x, axes=()),
    ):
        assert_array_equal(y, x)
        assert not np.shares_memory(x, y)


def test_a_refused_call_leaves_output_alone():
    out = np.ones(4)
    with pytest.raises(RuntimeError, match="mode='edge' is not supported"):
        ndimage.gaussian_filter(np.zeros(4), 1, output=out, mode="edge")
    with pytest.raises(TypeError, match="input has masked elements"):
        ndimage.median_filter(np.ma.masked_equal([1, 2, 3, 4], 2), 3, output=out)
    assert out.tolist() == [1] * 4
