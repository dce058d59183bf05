"""Where each axis of a result is cut into chunks, and what each chunk reads along it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

from transom.geometry.axis import Axis
from transom.geometry.runs import Run
from transom.lazy.limits import check_count
from transom.spec.call import Call

#: The lengths of an array's chunks along one axis.
Chunks: TypeAlias = tuple[int, ...]


class Piece(NamedTuple):
    """The result's elements `first` to `last - 1` along one axis, and the input that they read."""

    first: int
    last: int
    reads: tuple[Run, ...]
    #: What else the chunk's task must know. Under a window, that is the padding of `reads`.
    note: Any = None
    #: The chunks of the result that this piece stands for, if it has merged several.
    parts: Chunks = ()

    @property
    def size(self) -> int:
        return self.last - self.first


#: The pieces of each axis that is cut, by its label.
Cuts: TypeAlias = dict[str, list[Piece]]
#: One chunk's piece of each such axis.
Place: TypeAlias = Mapping[str, Piece]


def edges_of(chunks: Iterable[int]) -> list[int]:
    return [0, *accumulate(chunks)]


def spans(edges: Iterable[int], size: int) -> list[tuple[int, int]]:
    """Cut `size` elements at those of `edges` that fall inside them."""
    return list(pairwise([0, *sorted({edge for edge in edges if 0 < edge < size}), size]))


def sizes_of(pieces: Sequence[Piece]) -> Chunks:
    return tuple([piece.size for piece in pieces])


def unchanged(chunks: Chunks) -> list[Piece]:
    """Pieces that each read their own range."""
    return [Piece(a, b, (Run(a, b - a),)) for a, b in spans(edges_of(chunks), sum(chunks))]


def scaled(chunks: Chunks, size: int, up: int = 1, down: int = 1) -> list[tuple[int, int]]:
    """Cut `size` elements into ranges `up / down` times as long as `chunks`.

    Equal chunks give equal ranges, which Zarr needs.
    """
    if len(chunks) > 1 and len(set(chunks[:-1])) == 1 and 0 < chunks[-1] <= chunks[0]:
        return spans(range(0, size, -(-chunks[0] * up // down)), size)
    return spans([-(-edge * up // down) for edge in edges_of(chunks[:-1])], size)


def windows(axis: Axis, ranges: Iterable[tuple[int, int]]) -> list[Piece]:
    """Pieces that are `ranges` of windows, and read the image."""
    return [Piece(first, last, *axis.reads(first, last)) for first, last in ranges]


def images(axis: Axis, ranges: Iterable[tuple[int, int]]) -> list[Piece]:
    """Pieces that are `ranges` of the image, and read the windows that reach them."""
    pieces = []
    for start, stop in ranges:
        first, last, pad = axis.reaching(start, stop)
        pieces.append(Piece(start, stop, (Run(first, last - first),), pad))
    return pieces


def merged(sizes: Iterable[int], least: int) -> list[Chunks]:
    """Group neighbouring chunks, so that each group but the last has `least` elements or more."""
    groups: list[list[int]] = []
    total = least
    for size in sizes:
        if total >= least:
            groups.append([])
            total = 0
        groups[-1].append(size)
        total += size
    return [tuple(group) for group in groups]


def follow(call: Call, chunks: Mapping[str, Chunks], merge: bool = True) -> Cuts:
    """Cut the result of `call` in step with its input, which has `chunks` by label.

    With `merge`, no piece is thinner than what it shares with its neighbours. Otherwise a long
    window over thin chunks would have each of them read by as many tasks as the window spans.
    """
    check_count(call, chunks, merge)
    cuts = {label: unchanged(sizes) for label, sizes in chunks.items()}
    for axis in call.axes:
        if call.op.transposed:
            ranges = scaled(chunks[axis.name], axis.size, up=axis.stride)
            shared = axis.extent - axis.stride
        else:
            ranges = scaled(chunks[axis.name], axis.output_size, down=axis.stride)
            shared = (axis.extent - 1) // axis.stride
        groups = merged([stop - start for start, stop in ranges], shared * merge)
        ranges = list(pairwise(edges_of(map(sum, groups))))
        found = images(axis, ranges) if call.op.transposed else windows(axis, ranges)
        cuts[axis.name] = [piece._replace(parts=parts) for piece, parts in zip(found, groups)]
    return cuts
