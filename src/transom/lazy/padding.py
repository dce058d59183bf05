"""The adjoint of padding that repeats elements.

An operation that adds into an image adds into the padded one first. The padding then goes to the
elements that it repeats, which may lie in other chunks.
"""

from collections.abc import Sequence
from functools import partial

import dask.array as da
import numpy as np

from transom.geometry.axis import Axis
from transom.geometry.layout import Layout
from transom.geometry.runs import Run, padded_runs
from transom.lazy.cuts import Cuts, Piece, Place, edges_of, images, sizes_of, spans, unchanged
from transom.lazy.graph import Source, build, following
from transom.spec.call import Call


def widened(call: Call, cuts: Cuts) -> Cuts:
    """The cuts of an image, for that image with all padding that repeats elements."""
    cuts = dict(cuts)
    for axis, whole in zip(call.axes, call.prepadded().axes):
        if axis.repeats:
            edges = [piece.first + axis.pad[0] for piece in cuts[axis.name][1:]]
            cuts[axis.name] = images(whole, spans(edges, whole.size))
    return cuts


def unpad(padded: da.Array, layout: Layout, call: Call, cuts: Cuts) -> da.Array:
    """The image with `cuts`, from one with the `widened` cuts."""
    reads = {label: unchanged(sizes_of(pieces)) for label, pieces in cuts.items()}
    reads |= {axis.name: _returning(axis, cuts[axis.name]) for axis in call.axes if axis.repeats}
    source = Source(padded, layout.labels, reads)
    axes = following(layout.labels, cuts, padded.shape)
    return build("unpad", partial(_unpad, layout), [source], reads, axes, padded.dtype)


def _returning(axis: Axis, pieces: Sequence[Piece]) -> list[Piece]:
    """Make pieces of the image read the padded one. A note says where each run goes."""
    runs = padded_runs(-axis.pad[0], axis.size + axis.pad[1], axis.size, axis.pad_mode)
    positions = edges_of([run.length for run in runs])
    result = []
    for piece in pieces:
        parts = [run.within(piece.first, piece.last) for run in runs]
        hits = [(at + skipped, run) for at, (skipped, run) in zip(positions, parts) if run.length]
        reads = tuple([Run(position, run.length) for position, run in hits])
        result.append(piece._replace(reads=reads, note=[run for _, run in hits]))
    return result


def _unpad(layout: Layout, place: Place, x: np.ndarray) -> np.ndarray:
    for label, dim in zip(layout.spatial, layout.spatial_axes):
        piece = place[label]
        if piece.note in (None, [Run(0, piece.size)]):
            continue
        rest = np.moveaxis(x, dim, 0)
        x = np.zeros((*x.shape[:dim], piece.size, *x.shape[dim + 1 :]), x.dtype)
        for run in piece.note:
            part, rest = rest[: run.length], rest[run.length :]
            np.moveaxis(x, dim, 0)[run.as_slice] += part if run.step else part.sum(0)
    return x
