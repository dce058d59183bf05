"""Lazy calls equal the reference for any chunking, and their graphs stay small."""

import pickle
import threading
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
from dask.core import get_dependencies
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases, reference
from tests.lazy.chunking import computed, some_chunked
from transom.kernels import threads

VARIETY = [
    {},
    {"ranks": (1,)},
    {"ranks": (2,), "dtype": "uint8"},
    {"ranks": (1, 2), "dtype": "float16"},
    {"ranks": (1, 2)},
]


def ramp(*shape):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype("float32")


@pytest.mark.parametrize("op", cases.OPS)
def test_any_chunking_gives_the_reference(op):
    samples = [cases.generate(op, seed, **VARIETY[seed % len(VARIETY)]) for seed in range(20)]
    for seed, case in enumerate([*samples, *cases.sample(op, 2, empty=True)]):
        case.check(computed(some_chunked(case, seed).run(tr)))


@pytest.mark.parametrize("pad_mode", cases.PAD_MODES)
@pytest.mark.parametrize("padding", [(17, 12), (-9, 11), (6, -4)])
def test_padding_that_is_wider_than_the_axis(pad_mode, padding):
    settings = {"layout": "W", "stride": 2, "padding": [padding], "pad_mode": pad_mode}
    x = ramp(7)
    patches = tr.patches(x, 4, **settings)
    assert_array_equal(computed(tr.patches(da.from_array(x, 2), 4, **settings)), patches)
    for reduce in ("sum", "mean"):
        more = {"output_size": 7, "reduce": reduce, **settings}
        lazy = tr.fold(da.from_array(patches + 1, (2, 3)), 4, **more)
        assert_allclose(computed(lazy), tr.fold(patches + 1, 4, **more), rtol=1e-6)


def test_the_overhang_of_ceil_is_not_counted_as_padding():
    settings = {"layout": "HW", "padding": [(1, 1), (0, 4)], "ceil": True, "count_padding": True}
    x = ramp(8, 9)
    lazy = tr.avg_pool(da.from_array(x, 4), 3, **settings)
    assert_allclose(computed(lazy), tr.avg_pool(x, 3, **settings), rtol=1e-6)


def test_quantize_sees_the_whole_array():
    def quantize(values):
        return np.round(values / abs(values).max() * 7)

    x, settings = ramp(12, 12), {"layout": "HW", "quantize": quantize}
    lazy = tr.avg_pool(da.from_array(x, 4), 2, **settings)
    assert_array_equal(computed(lazy), tr.avg_pool(x, 2, **settings))


@pytest.mark.parametrize("bins", [1, 2, 7, 200])
def test_bins_that_span_many_chunks_keep_ties_and_special_values(bins):
    x = ramp(3, 2, 90)
    x[0, 1, 50], x[1, 0, 70], x[2] = np.nan, np.inf, -np.inf
    lazy, settings = da.from_array(x, (3, 1, 4)), {"output_size": (1, bins), "layout": "NHW"}
    means = computed(tr.adaptive_avg_pool(lazy, **settings))
    assert_allclose(means, tr.adaptive_avg_pool(x, **settings), atol=1e-6)
    maxima = computed(tr.adaptive_max_pool(lazy, return_indices=True, **settings))
    for got, expected in zip(maxima, tr.adaptive_max_pool(x, return_indices=True, **settings)):
        assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", ["U3", "datetime64[ms]", ">i4"])
def test_patches_keep_any_dtype(dtype):
    x = np.arange(9).astype(dtype)
    lazy = tr.patches(da.from_array(x, 2), 3, layout="W")
    assert_array_equal(computed(lazy), tr.patches(x, 3, layout="W"), strict=True)


@pytest.mark.parametrize("bias", [2.5, da.full(3, 2.5, chunks=2)], ids=["scalar", "lazy"])
def test_a_batch_of_kernels_may_add_batch_axes(bias):
    x, kernel = ramp(3, 9, 2), ramp(2, 1, 4, 2, 3)
    settings = {"layout": "...WC", "kernel_layout": "...WIO"}
    lazy = tr.conv(da.from_array(x, 2), da.from_array(kernel, 1), bias=bias, **settings)
    assert_array_equal(computed(lazy), tr.conv(x, kernel, bias=2.5, **settings))


def test_half_precision_is_summed_over_chunks_in_single():
    x = da.full(64, 200, dtype="float16", chunks=8)
    grad = da.from_array(np.repeat(np.float16([200, -200]), 32), 8)  # Any chunk's sum overflows.
    assert computed(tr.conv_kernel_grad(x, grad, 1, layout="W")).tolist() == [0]


CALLS = {
    "patches": lambda x: tr.patches(x, 3, layout="HW", padding="same", pad_mode="wrap"),
    "fold": lambda x: tr.fold(
        x[..., None, None], 1, layout="HW", output_size=[n - 2 for n in x.shape], padding=1,
        pad_mode="reflect", reduce="mean",
    ),
    "conv": lambda x: tr.conv(x, ramp(3, 3), layout="HW", padding="same"),
    "conv_transpose": lambda x: tr.conv_transpose(x, ramp(3, 3), layout="HW", stride=2),
    "conv_kernel_grad": lambda x: tr.conv_kernel_grad(x, x, 3, layout="HW", padding="same"),
    "max_pool": lambda x: tr.max_pool(x, 3, layout="HW", return_indices=True)[1],
    "avg_pool": lambda x: tr.avg_pool(x, 3, layout="HW", quantize=np.round),
    "reduce": lambda x: tr.reduce(x, np.eye(3), "median", layout="HW", padding="same"),
    "adaptive_avg_pool": lambda x: tr.adaptive_avg_pool(x, 1, layout="HW"),
}  # fmt: skip


@pytest.mark.parametrize("op", CALLS)
def test_graphs_compute_nothing_grow_linearly_and_reduce_in_trees(op):
    def refuse(*_, **__):
        raise AssertionError("Building the graph computed something.")

    edges = []
    for side in (8, 16):
        with dask.config.set(scheduler=refuse):
            graph = dict(CALLS[op](da.ones((side * 10**6,) * 2, chunks=10**6)).dask)
        inputs = [len(get_dependencies(graph, key)) for key in graph]
        assert max(inputs) <= 16
        edges.append(len(graph) + sum(inputs))
    assert edges[1] < 5 * edges[0]  # Four times the chunks, and fewer of them at the border.


def test_a_chunk_reads_only_the_chunks_that_it_needs_and_each_is_read_once():
    reads = Counter()

    def read(block_id):
        reads[block_id] += 1
        return np.ones((10, 10), "float32")

    x = da.map_blocks(read, chunks=((10,) * 4,) * 2, meta=np.empty((0, 0), "float32"))
    y = tr.conv(x, ramp(3, 1), layout="HW", padding="causal")
    y.blocks[2, 1].compute(scheduler="sync")
    assert reads == {(1, 1): 1, (2, 1): 1}
    reads.clear()
    y.compute(scheduler="sync")
    assert list(reads.values()) == [1] * 16


def test_equal_chunks_give_equal_chunks():
    x = da.ones((100, 100), chunks=(32, 25))
    assert tr.conv(x, ramp(5, 5), layout="HW", padding="same").chunks == x.chunks
    assert tr.conv(x, ramp(5, 5), layout="HW", padding="full").chunks[1] == (25,) * 4 + (4,)
    assert tr.max_pool(x, 3, layout="HW").chunks == ((11, 11, 11), (9, 9, 9, 6))


def test_chunks_run_on_dasks_threads_alone(monkeypatch):
    asked = []
    monkeypatch.setattr(
        threads, "get_num_threads", lambda: asked.append(threading.get_ident()) or 2
    )
    x, kernel = ramp(256, 256, 8), ramp(3, 3, 8, 8)
    lazy = tr.conv(da.from_array(x, (128, 256, 8)), kernel, layout="HWC").compute()
    assert not asked
    assert_allclose(lazy, tr.conv(x, kernel, layout="HWC"), atol=0.01)
    assert asked


def test_a_graph_is_named_by_its_arguments_and_keeps_them():
    x, kernel, stride = da.from_array(ramp(20), 6), ramp(3), [2]
    lazy = tr.conv(x, kernel, layout="W", stride=stride)
    expected = tr.conv(ramp(20), kernel, layout="W", stride=2)
    assert tr.conv(x, kernel, layout="W", stride=2).name == lazy.name
    kernel[0], stride[0] = 77, 1
    assert tr.conv(x, kernel, layout="W", stride=2).name != lazy.name
    assert_array_equal(computed(pickle.loads(pickle.dumps(lazy))), expected)


LINE = da.ones(8, chunks=3)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: tr.max_pool(LINE, 9, layout="W"), ValueError, "axis W has 8"),
        (lambda: tr.max_pool(LINE, 2), TypeError, "max_pool.* 'layout'"),
        (lambda: tr.lp_pool(LINE, 2, layout="W", p=0), ValueError, "p=0"),
        (lambda: tr.max_pool(LINE[LINE > 0], 2, layout="W"), ValueError, "compute_chunk_sizes"),
        (lambda: tr.max_pool(da.ma.masked_equal(LINE, 0), 2, layout="W"), TypeError, "MaskedArray"),
        (lambda: tr.conv(np.ones(9), LINE, layout="W"), TypeError, "kernel belongs to Dask"),
        (lambda: tr.conv(LINE, [1.0], layout="W", algorithm="winograd"), ValueError, "3x3"),
    ],
)
def test_refusals_come_while_the_graph_is_built(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_subclass_of_a_dask_array_builds_the_same_graph():
    class Labelled(da.Array):
        pass

    x = da.from_array(ramp(30, 30), 10)
    own = Labelled(x.dask, x.name, x.chunks, meta=x._meta)
    plain, found = [tr.conv(each, ramp(5, 5), layout="HW") for each in (x, own)]
    assert found.dask.keys() == plain.dask.keys()


def test_a_graph_keeps_the_engine_that_it_was_built_under():
    # Winograd's algorithm rounds where the lowering is exact, which tells the two apart.
    x, kernel = da.from_array(ramp(2, 48, 48, 64), (1, -1, -1, -1)), ramp(3, 3, 64, 64)
    usual = tr.conv(x, kernel, layout="NHWC")
    with tr.engine("native"):
        native = tr.conv(x, kernel, layout="NHWC")
        assert (usual.compute(scheduler="synchronous") % 1).any()
    assert [(y % 1).any() for y in dask.compute(usual, native)] == [True, False]


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_prepared_step_stays_lazy(dtype):
    x, kernel, residual = ramp(20, 9).astype(dtype), ramp(3, 3) / 64, ramp(18, 7)
    step = tr.prepare(tr.conv, kernel, layout="HW", activation="silu")
    y = step(da.from_array(x, 6), residual=residual)
    expected = reference.activate(reference.conv(x, kernel, layout="HW") + residual, "silu")
    assert y.dtype == y.compute().dtype == dtype
    assert_allclose(y.compute(), expected, 4 * np.finfo(dtype).eps, 1e-6)
    with pytest.raises(ValueError, match=r"residual has shape \(20, 9\)"):
        step(da.from_array(x, 6), residual=x)
    with pytest.raises(TypeError, match="out cannot be written"):
        step(da.from_array(x, 6), out=residual)
