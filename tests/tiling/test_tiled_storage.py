"""`tiled` from and to memory maps and Zarr arrays."""

import tracemalloc

import array_api_strict
import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import torch
import zarr
from numpy.lib.format import open_memmap
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests.tiling.test_tiled import centred, each_blend, identity, normal


def stored(kind, path, values):
    if kind == "zarr":
        chunks = (1,) * (values.ndim - 2) + (32, values.shape[-1])
        return zarr.create_array(path, data=values, chunks=chunks)
    array = open_memmap(path, "w+", values.dtype, values.shape)
    array[...] = values
    return array


each_store = pytest.mark.parametrize("kind", ["memmap", "zarr"])


@each_store
@each_blend
def test_stored_arrays_give_what_memory_gives(tmp_path, kind, blend):
    values = normal(2, 45, 30)
    settings = {"window": 16, "layout": "NHW", "overlap": 9, "blend": blend, "batch_size": 3}
    x, out = stored(kind, tmp_path / "x", values), stored(kind, tmp_path / "out", values + np.nan)
    assert tr.tiled(centred, x, out=out, **settings) is out
    assert_allclose(out[...], tr.tiled(centred, values, **settings), atol=1e-6)
    assert_array_equal(x[...], values)


def test_hdf5_datasets(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["out"] = normal(20, 20), np.zeros((20, 20))
        tr.tiled(identity, file["x"], 8, layout="HW", overlap=3, out=file["out"])
        assert_array_equal(file["out"], normal(20, 20))
        with pytest.raises(ValueError, match="out overlaps x"):
            tr.tiled(identity, file["x"], 8, layout="HW", out=file["x"])


def test_a_dask_array_is_read_by_rows():
    x = normal(20, 20)
    assert_array_equal(tr.tiled(identity, da.from_array(x, 7), 8, layout="HW"), x)


@each_store
def test_memory_holds_a_few_rows_of_tiles_for_each_output(tmp_path, kind):
    def two(tiles):
        return {"same": tiles[:, 2:-2, 2:-2], "half": tiles[:, 2:-2:2, 2:-2:2]}

    values = normal(2048, 1024)
    x, expected = stored(kind, tmp_path / "x", values), {"same": values, "half": values[::2, ::2]}
    out = {name: stored(kind, tmp_path / name, 0 * y) for name, y in expected.items()}
    settings = {"overlap": 8, "align": 2, "trim": 2, "pad_mode": "wrap"}
    settings["blend"] = {"same": 1 + abs(normal(28, 252)), "half": "hann"}
    tracemalloc.start()
    try:
        assert tr.tiled(two, x, (32, 256), layout="HW", out=out, **settings) is out
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 4
    for name, y in expected.items():
        assert_allclose(out[name][...], y, 1e-6)


@each_store
def test_memory_holds_a_few_rows_of_tiles(tmp_path, kind):
    values = normal(2048, 1024)
    x, out = stored(kind, tmp_path / "x", values), stored(kind, tmp_path / "out", 0 * values)
    tracemalloc.start()
    try:
        tr.tiled(identity, x, (32, 256), layout="HW", overlap=8, blend="gaussian", out=out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 4
    assert_array_equal(out[...], values)


def test_an_integer_out_gets_rounded_means():
    results = iter([[[10, 10, 10]], [[13, 13, 13]], [[12, 12, 12]]])
    out = np.empty(5, "uint8")
    tr.tiled(lambda _: np.array(next(results)), np.zeros(5), 3, layout="W", overlap=2, out=out)
    assert out.tolist() == [10, 12, 12, 12, 12]


def test_an_out_that_overlaps_the_input_is_refused(tmp_path):
    values = normal(8, 8)
    mapped, array = (
        stored("memmap", tmp_path / "x.npy", values),
        stored("zarr", tmp_path / "z", values),
    )
    pairs = [
        (values, values),
        (values[:6], values[:1:-1]),
        (mapped[:6], np.load(tmp_path / "x.npy", "r+")[2:]),
        (array, zarr.open_array(tmp_path / "z" / ".." / "z", mode="r+")),
        (da.from_zarr(tmp_path / "z"), array),
        (da.from_zarr(tmp_path / "z", inline_array=True), array),
        (da.from_array(array, inline_array=True) * 1, array),
    ]
    for x, out in pairs:
        with pytest.raises(ValueError, match="out overlaps x"):
            tr.tiled(np.negative, x, 4, layout="HW", out=out)
        assert_array_equal(np.asarray(x), normal(8, 8)[: x.shape[0]])


class Wrapper:
    """Holds its array out of sight, as those of xarray and pandas do, and copies what is read."""

    __slots__ = ("_held",)
    shape = property(lambda self: self._held.shape)
    ndim = property(lambda self: self._held.ndim)
    dtype = property(lambda self: self._held.dtype)

    def __init__(self, held):
        self._held = held

    def __getitem__(self, index):
        return np.array(self._held[index])

    def __setitem__(self, index, values):
        self._held[index] = values


def test_an_out_that_is_the_buffer_of_a_wrapper_is_refused(tmp_path):
    values = normal(8, 8)
    store = stored("zarr", tmp_path / "z", values)
    pairs = [
        (Wrapper(values), values),
        (values, Wrapper(Wrapper(values.T))),
        (Wrapper(store), store),
        (Wrapper(da.from_array(Wrapper(store), 4)), store),
        (array_api_strict.asarray(values), values),
        (torch.from_numpy(values), Wrapper(values)),
    ]
    for x, out in pairs:
        with pytest.raises(ValueError, match="out overlaps x"):
            tr.tiled(lambda tiles: -tiles, x, 4, layout="HW", overlap=2, out=out)
    assert_array_equal([values, store[...]], [normal(8, 8)] * 2)
    tr.tiled(np.negative, Wrapper(values[:4]), 3, layout="HW", out=Wrapper(values[4:]))
    assert_array_equal(values[4:], -normal(8, 8)[:4])


def test_an_array_on_another_device_reaches_out():
    x = array_api_strict.arange(6.0, device=array_api_strict.Device("device1"))
    assert tr.tiled(lambda t: -t, x, 4, layout="W", out=np.zeros(6))[::2].tolist() == [0, -2, -4]


def test_masks_that_a_dask_array_does_not_declare_are_refused():
    chunks = [np.ones(2), np.ma.masked_equal([1.0, -9], -9)]
    x = da.concatenate(
        [da.from_delayed(dask.delayed(lambda c=c: c)(), (2,), float) for c in chunks]
    )
    with pytest.raises(ValueError, match="x has masked elements"):
        tr.tiled(identity, x, 4, layout="W")


def test_separate_parts_of_one_array_or_file_do_not_overlap(tmp_path):
    values = normal(8, 8)
    mapped = stored("memmap", tmp_path / "x.npy", values)
    pairs = [(values[:, ::2], values[:, 1::2]), (mapped[:4], np.load(tmp_path / "x.npy", "r+")[4:])]
    for x, out in pairs:
        assert_array_equal(tr.tiled(np.negative, x, 3, layout="HW", out=out), -x)


@pytest.mark.parametrize(
    "out, error, message",
    [
        (np.zeros((8, 9)), ValueError, r"out has shape \(8, 9\), .* \(8, 8\)"),
        (np.zeros(8), ValueError, r"out has shape \(8,\), .* \(8, 8\)"),
        (np.zeros((8, 8), "int32"), TypeError, "out has dtype int32, .* float32"),
        (np.broadcast_to(0.0, (8, 8)), ValueError, "out is read-only"),
        ([0.0], TypeError, "is a list"),
        (da.zeros((8, 8)), TypeError, "cannot be written to"),
    ],
)
def test_an_unfit_out_is_refused_and_left_alone(out, error, message):
    with pytest.raises(error, match=message):
        tr.tiled(identity, normal(8, 8), 4, layout="HW", out=out)
    assert not np.asarray(out).any()


def test_integers_never_wrap_around_in_out():
    with pytest.raises(ValueError, match="uint8, which cannot hold the 300"):
        tr.tiled(
            identity, np.array([1, 300]), 2, layout="W", blend="crop", out=np.zeros(2, "uint8")
        )


def test_masked_chunks_are_refused():
    with pytest.raises(TypeError, match="x has masked chunks"):
        tr.tiled(identity, da.ma.masked_equal(da.arange(4.0), 1), 2, layout="W")


def test_a_store_is_refused_once_it_masks_an_element():
    class Store:
        def __init__(self, values):
            self.values, self.shape, self.dtype = values, values.shape, values.dtype

        def __getitem__(self, index):
            return np.ma.masked_equal(self.values[index], -999)

    assert tr.tiled(identity, Store(np.array([1.0, 2, 3])), 2, layout="W").tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="x has masked elements"):
        tr.tiled(identity, Store(np.array([1.0, 2, -999])), 2, layout="W")


@each_blend
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_masked_out_shows_every_result(dtype, blend):
    x, out = normal(7, 9), np.ma.masked_all((7, 9), dtype)
    tr.tiled(identity, x, 4, layout="HW", overlap=1, blend=blend, out=out)
    assert_array_equal(out.filled(np.nan), x)


def test_out_shows_up_a_lost_border_that_looks_like_a_scale():
    x = normal(256)
    with pytest.raises(ValueError, match=r"out has shape \(256,\), .* \(240,\)"):
        tr.tiled(lambda t: t[:, 4:-4], x, 128, layout="W", align=16, out=np.empty_like(x))


@pytest.mark.parametrize("first, later", [("uint8", 300), ("float64", 1j)])
def test_a_later_batch_that_the_result_cannot_hold_is_refused(first, later):
    results = iter([np.zeros((1, 2), first), np.full((1, 2), later)])
    with pytest.raises(TypeError, match=f"after {first}, which could not hold it"):
        tr.tiled(lambda _: next(results), np.zeros(4), 2, layout="W", blend="crop")
