"""Convolution, its two adjoints, and separable filters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np

from transom.geometry.kernel_layout import KernelLayout
from transom.geometry.layout import Layout
from transom.lazy import padding
from transom.lazy.cuts import Cuts, Place, follow, sizes_of, unchanged
from transom.lazy.graph import Source, build, following, unmerged
from transom.lazy.request import Request
from transom.lazy.steps import OnChunk, slide


def convolve(request: Request) -> da.Array:
    """`conv` or `conv_transpose`, whose chunks take all channels."""
    x, kernel, shape = request.x, request.arrays["kernel"], request.plan.result.shape
    layout, result = request.layout, Layout.of(request.layout.text, len(shape))
    form = KernelLayout.of(request.settings.get("kernel_layout"), layout)
    batch = dict(zip(result.batch, result.split(shape)[0]))

    def batch_labels(sizes: Sequence[int]) -> list[str]:
        """The result's label for each batch axis of an array, or "" where that is broadcast."""
        labels = result.batch[len(batch) - len(sizes) :]
        if len(sizes) > len(batch):
            return [""] * len(sizes)
        return [label if batch[label] == size else "" for label, size in zip(labels, sizes)]

    renamed = dict(zip(layout.batch, batch_labels(layout.split(x.shape)[0])), C="")
    x_labels = [renamed.get(label, label) for label in layout.labels]
    leading = batch_labels(form.split(kernel.shape)[0])
    chunks = dict(zip([*leading, *x_labels], [*kernel.chunks[: len(leading)], *x.chunks]))
    chunks.pop("", None)
    cuts = follow(request.call, chunks)
    if request.call.op.transposed and request.call.repeats:
        wide = padding.widened(request.call, cuts)
        function = replace(OnChunk.of(request), arrays=("x", "kernel"))  # Without the bias.
        sources = [Source(x, x_labels, wide, request.working), _shared(kernel, leading, wide)]
        axes = following(result.labels, wide, shape)
        y = build(request.name, function, sources, wide, axes, request.working)
        y = _add_bias(padding.unpad(y, result, request.call, cuts), result, request)
        return unmerged(y.astype(request.dtype), result.labels, cuts)
    sources = [Source(x, x_labels, cuts), _shared(kernel, leading, cuts)]
    if "bias" in request.arrays:
        sources.append(_shared(request.arrays["bias"], [], cuts))
    axes = following(result.labels, cuts, shape)
    y = build(request.name, OnChunk.of(request), sources, cuts, axes, request.dtype)
    return unmerged(y, result.labels, cuts)


def separable(request: Request) -> da.Array:
    taps = request.arrays["taps"]
    vectors = [_shared(vector, [], {}) for vector in taps if vector is not None]
    function = partial(_with_taps, OnChunk.of(request), [vector is not None for vector in taps])
    return slide(request, function, request.dtype, vectors)


def _with_taps(
    function: OnChunk, filtered: Sequence[bool], place: Place, x: np.ndarray, *vectors: np.ndarray
) -> np.ndarray:
    given = iter(vectors)
    return function(place, x, [next(given) if own else None for own in filtered])


def _add_bias(y: da.Array, layout: Layout, request: Request) -> da.Array:
    if "bias" not in request.arrays:
        return y
    # Arrays of Dask's query planner cannot be reshaped.
    index = tuple(slice(None) if label == "C" else None for label in layout.labels)
    bias = request.arrays["bias"].rechunk(-1)
    return y + bias[index if "C" in layout.labels else 0].astype(y.dtype)


def _shared(array: da.Array, leading: Sequence[str], cuts: Cuts) -> Source:
    """An array that many tasks read whole, but for its `leading` axes; it is joined only once."""
    rest = range(len(leading), array.ndim)
    if any(array.numblocks[dim] > 1 for dim in rest):
        array = array.rechunk(dict.fromkeys(rest, -1))
    return Source(array, [*leading, *[""] * len(rest)], cuts)


def kernel_grad(request: Request) -> da.Array:
    layout, shape = request.layout, request.plan.result.shape
    kept = layout.batch if request.call.per_example else ()
    arrays = list(request.arrays.values())
    cuts = cut_positions(request)
    total = sum_over_chunks(
        request.name, OnChunk.of(request), arrays, layout, cuts, kept, shape, request.working
    )
    return total.astype(request.dtype)


def cut_positions(request: Request) -> Cuts:
    """Cut the examples and the windows of `x`, but not its channels."""
    chunks = dict(zip(request.layout.labels, request.x.chunks))
    chunks.pop("C", None)
    return follow(request.call, chunks)


def sum_over_chunks(
    name: str,
    function: Callable[..., np.ndarray],
    arrays: Sequence[da.Array],
    layout: Layout,
    cuts: Cuts,
    kept: Sequence[str],
    shape: Sequence[int],
    dtype: np.dtype,
) -> da.Array:
    """Sum `function`, in a tree, over the pieces of all cuts but those `kept`, which lead `shape`.

    The first of `arrays` is read as the pieces say, and a second has an element for each window.
    Both come in `dtype`.
    """
    own = {label: unchanged(sizes_of(pieces)) for label, pieces in cuts.items()}
    sources = [Source(a, layout.labels, read, dtype) for a, read in zip(arrays, [cuts, own])]
    summed = [(label, (1,) * len(pieces)) for label, pieces in cuts.items() if label not in kept]
    labels = [*kept, *[""] * (len(shape) - len(kept))]
    parts = build(name, function, sources, cuts, [*summed, *following(labels, cuts, shape)], dtype)
    return parts.sum(tuple(range(len(summed))), dtype)
