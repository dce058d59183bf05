"""Curvature: sums over the examples of what each one's positions add up to.

Where an example lies in one chunk, or its positions never meet, the chunks' own results add up.
Otherwise each example's gradient is summed over its chunks first.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import dask.array as da
import numpy as np

from transom import curvature
from transom.backends import numpy_backend
from transom.curvature.dense import pointwise, read_dense
from transom.curvature.plans import (
    check_batch,
    gradient_shape,
    plan_inputs,
    plan_outputs,
    read_scaling,
    real_dtype,
)
from transom.geometry.arguments import flag
from transom.geometry.kernel_layout import KernelLayout
from transom.geometry.layout import Layout
from transom.lazy.convolution import cut_positions, sum_over_chunks
from transom.lazy.cuts import Cuts, Place, unchanged
from transom.lazy.graph import Source, build, copied
from transom.lazy.request import Request, separate
from transom.lazy.steps import OnChunk
from transom.ops.convolution import conv_kernel_grad
from transom.spec.operations import CONV_KERNEL_GRAD, plan_from_shapes

FUNCTIONS = ("input_factor", "output_factor", "diagonal_factor", "per_example_norms")
_CONVOLUTION = ("window", "layout", "kernel_layout", "stride",
                "dilation", "padding", "pad_mode", "groups")  # fmt: skip


def measure(op: str, arguments: Mapping[str, Any]) -> da.Array:
    """Build the graph of the function `op`, from all of its arguments by name."""
    request = _request(op, arguments)
    cuts = cut_positions(request)
    # Whether an example's positions lie in several chunks.
    split = any(len(cuts[axis.name]) > 1 for axis in request.call.axes)
    if op == "per_example_norms":
        return _flat(_norms(request, cuts, split)).astype(request.dtype)
    total = (_diagonal if op == "diagonal_factor" else _factor)(request, cuts, split)
    return (total / float(request.call.batch)).astype(request.dtype)


def _request(op: str, arguments: Mapping[str, Any]) -> Request:
    arrays, settings = separate({k: v for k, v in arguments.items() if k != "bias"})
    settings["bias"] = flag("bias", arguments.get("bias", False))
    b = numpy_backend()
    dtype = real_dtype(b, {name: b.dtype(array) for name, array in arrays.items()})
    arrays, settings = _as_convolution(arrays, settings)
    shapes = [array.shape for array in arrays.values()]
    geometry = {name: settings[name] for name in _CONVOLUTION if name in settings}
    if op == "output_factor":
        plan = plan_outputs(*shapes, **geometry)
    elif op == "input_factor":
        plan = plan_inputs(*shapes, **geometry)
    else:
        plan = plan_from_shapes(CONV_KERNEL_GRAD, *shapes, **geometry, per_example=True)
    if op != "per_example_norms":
        check_batch(next(iter(arrays)), plan)
    if op == "output_factor":  # It is the input factor of a window of one element.
        op, arrays = "input_factor", {"x": arrays["grad"]}
        settings |= {"window": 1, "kernel_layout": None}
    return Request(op, arrays, settings, plan, np.dtype(dtype))


def _as_convolution(
    arrays: dict[str, da.Array], settings: dict[str, Any]
) -> tuple[dict[str, da.Array], dict[str, Any]]:
    usual = zip(_CONVOLUTION, pointwise(settings["layout"], settings["groups"]))
    given = [settings.get(name, default) for name, default in usual]
    dense = read_dense({name: array.shape for name, array in arrays.items()}, *given)
    if dense is None:
        return arrays, settings
    changes = {name: value for name, value in zip(_CONVOLUTION, dense) if name in settings}
    return {name: array[..., None] for name, array in arrays.items()}, settings | changes


def _gradient_shape(request: Request) -> tuple[int, int, int]:
    return gradient_shape(request.call, request.settings["bias"])


def _sum(
    request: Request, function: Any, cuts: Cuts, shape: tuple[int, ...], per_example: bool = False
) -> da.Array:
    layout, arrays = request.layout, list(request.arrays.values())
    kept = layout.batch if per_example else ()
    shape = (*layout.split(request.x.shape)[0][: len(kept)], *shape)
    return sum_over_chunks(
        request.name, function, arrays, layout, cuts, kept, shape, request.working
    )


def _factor(request: Request, cuts: Cuts, split: bool) -> da.Array:
    groups, length, _ = _gradient_shape(request)
    expand, mean = read_scaling(request.settings["approximation"], request.settings["positions"])
    if expand or not split:
        function = OnChunk.of(request)
        function = replace(function, settings={**function.settings, "positions": "sum"})
        total = _sum(
            request, partial(_total, function, request.layout), cuts, (groups, length, length)
        )
    else:
        vectors = _gradients(request, cuts)
        batch = tuple(range(vectors.ndim - 3))
        chunks = (*[(1,) * vectors.numblocks[dim] for dim in batch], groups, length, length)
        meta = np.empty((0,) * vectors.ndim, vectors.dtype)
        total = vectors.map_blocks(_outer_products, chunks=chunks, meta=meta).sum(batch)
    return total / float(prod(request.call.positions)) ** (1 if expand else 2) if mean else total


def _diagonal(request: Request, cuts: Cuts, split: bool) -> da.Array:
    if not split:
        function = partial(_total, OnChunk.of(request), request.layout)
        return _sum(request, function, cuts, _gradient_shape(request))
    gradients = _gradients(request, cuts)
    return (gradients * gradients).sum(tuple(range(gradients.ndim - 3)))


def _norms(request: Request, cuts: Cuts, split: bool) -> da.Array:
    if not split:
        return _sum(request, OnChunk.of(request), cuts, (), per_example=True)
    gradients = _gradients(request, cuts)
    meta = np.empty((0,) * (gradients.ndim - 3), gradients.dtype)
    return gradients.map_blocks(_lengths, drop_axis=[-3, -2, -1], meta=meta)


def _flat(x: da.Array) -> da.Array:
    """`x.reshape(-1)`, which the arrays of Dask's query planner lack."""
    if x.ndim == 1:
        return x
    cuts = {"N": unchanged(x.chunks[0] if x.ndim else (1,))}
    source = Source(x, ["N", *[""] * x.ndim][: x.ndim], cuts)
    chunks = tuple([piece.size * prod(x.shape[1:]) for piece in cuts["N"]])
    return build("flatten", copied, [source], cuts, [("N", chunks)], x.dtype)


def _gradients(request: Request, cuts: Cuts) -> da.Array:
    """Each example's (groups, D, O); without a `grad`, the sum of its patches."""
    function, shape = OnChunk.of(request), _gradient_shape(request)
    settings = {name: function.settings[name] for name in _CONVOLUTION if name in function.settings}
    settings["per_example"] = True
    function = replace(function, op=conv_kernel_grad, arrays=("x", "grad"), settings=settings)
    chunk = partial(_chunk_gradients, function, request.layout, shape, request.settings["bias"])
    return _sum(request, chunk, cuts, shape, per_example=True)


def _total(mean: OnChunk, layout: Layout, place: Place, *regions: np.ndarray) -> np.ndarray:
    return mean(place, *regions) * prod([place[label].size for label in layout.batch])


def _chunk_gradients(
    kernel_grad: OnChunk,
    layout: Layout,
    shape: tuple[int, int, int],
    bias: bool,
    place: Place,
    x: np.ndarray,
    grad: np.ndarray | None = None,
) -> np.ndarray:
    (groups, length, width), examples = shape, prod(layout.split(x.shape)[0])
    if grad is None:
        sizes = [groups if label == "C" else place[label].size for label in layout.labels]
        grad = np.ones(sizes, x.dtype)
    kernels = kernel_grad(place, x, grad)
    labels = KernelLayout.of(kernel_grad.settings["kernel_layout"], layout).labels
    if "O" in labels:
        kernels = np.moveaxis(kernels, labels.index("O") - len(labels), -1)
    rows = [kernels.reshape(examples, length - bias, groups, width)]
    if bias:
        sums = grad.sum(layout.spatial_axes, keepdims=True)
        sums = np.moveaxis(sums, -1 if layout.channel_axis is None else layout.channel_axis, -1)
        rows.append(sums.reshape(examples, 1, groups, width))
    return np.concatenate(rows, 1).swapaxes(1, 2)


def _outer_products(vectors: np.ndarray) -> np.ndarray:
    """Sum `v vᵀ` over the batch axes of (..., groups, D, 1), which keep a size of 1."""
    *batch, groups, length, _ = vectors.shape
    rows = vectors.reshape(prod(batch), groups * length)
    total = curvature.output_factor(rows, layout="WC", groups=groups)
    return total.reshape(*[1] * len(batch), *total.shape)


def _lengths(gradients: np.ndarray) -> np.ndarray:
    """The norm of each (groups, D, O). A plain sum of squares could overflow."""
    batch, size = gradients.shape[:-3], prod(gradients.shape[-3:])
    rows = gradients.reshape(prod(batch), 1, size)
    ones = np.ones((len(rows), 1, 1), rows.dtype)
    return curvature.per_example_norms(ones, rows, 1, layout="NWC").reshape(batch)
