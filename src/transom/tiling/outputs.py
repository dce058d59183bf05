"""The one or several outputs of `fn`, each of which is checked and stitched by itself."""

from collections.abc import Sequence
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np

from transom.kernels.cpu.runtime.memory import check_fits
from transom.ops.trees import leaves, leaves_like, rebuild
from transom.spec.backend import Array, Backend
from transom.spec.dtypes import mean_dtype
from transom.tiling import storage
from transom.tiling.aliasing import may_alias
from transom.tiling.blenders import Blender, LibraryBlender
from transom.tiling.canvas import Painter
from transom.tiling.grid import Grid
from transom.tiling.joining import Joiner
from transom.tiling.placement import Placement
from transom.tiling.results import Converter
from transom.tiling.weights import blending_dtype, check_name, read_blend

_BRANCHES = (tuple, list, dict)
_ON_DISK = "Check what fn returns, or pass an out that lies on disk."


class Outputs:
    """Learns their structure from the first result, with which all later ones must agree."""

    def __init__(self, b: Backend, x: Any, grid: Grid, blend: Any, scale: Any, out: Any) -> None:
        self._b, self._sliced, self._grid = b, storage.is_sliced(x), grid
        self._blend, self._scale, self._out = blend, scale, out
        self._outputs: list[_Output] = []
        #: The first result, with a 0 in place of each array.
        self._structure: Any = None
        check_name(blend)
        _check_outs(out, x)

    @property
    def doubt(self) -> str | None:
        """A warning, if the scale of some output had to be guessed."""
        return next((each.placement.doubt for each in self._outputs if each.placement.doubt), None)

    def check(self, result: Any, count: int, sizes: Sequence[int]) -> list[Array]:
        """The batch of each output in what `fn` returned for `count` tiles of `sizes`."""
        single = self._is_one_batch(result)
        tree = 0 if single else result
        if not self._outputs:
            self._begin(tree)
        if single and self._structure == 0:
            return [self._outputs[0].check(result, count, sizes)]
        found = _match("A later result of fn", tree, self._structure, "the first")
        return [each.check(value, count, sizes) for each, value in zip(self._outputs, found)]

    def add(self, batches: Sequence[Array]) -> None:
        for each, batch in zip(self._outputs, batches):
            each.stitcher.add(batch)

    def finish(self) -> Any:
        results = [each.finish() for each in self._outputs]
        given = all(each.out is not None for each in self._outputs)
        return self._out if given else rebuild(self._structure, results)

    def _is_one_batch(self, result: Any) -> bool:
        """A list is one too if its items have no batch axis, and so are those of single tiles."""
        if not isinstance(result, list):
            return result is not None and not isinstance(result, _BRANCHES)
        while isinstance(result, list | tuple) and result:
            result = result[0]
        ndim = len(getattr(result, "shape", ()))
        return not isinstance(result, dict | None) and ndim <= len(self._grid.labels)

    def _begin(self, result: Any) -> None:
        paths = [path for path, _ in leaves("", result)]
        if not paths:
            raise TypeError(
                f"fn returned a {type(result).__name__} without any array. Return one batch of "
                "tiles, or a tuple, list or dict of them."
            )
        self._structure = structure = rebuild(result, [0] * len(paths))
        outs = [None] * len(paths)
        if self._out is not None:
            outs = _match("out", self._out, structure, "the result of fn")
        blends, scales = self._each("blend", self._blend), self._each("scale", self._scale)
        for path, blend, scale, out in zip(paths, blends, scales, outs):
            convert = Converter(self._b, self._sliced or out is not None, path)
            shape = None if out is None else tuple(out.shape)
            placement = Placement(self._grid, path, scale, shape)
            self._outputs.append(_Output(convert, placement, blend, out))

    def _each(self, name: str, setting: Any) -> list[Any]:
        """A setting's value for each output. For a single one, a sequence has other meanings."""
        per_axis = (  # Numbers in a sequence cannot be meant for the keys of a dict.
            isinstance(self._structure, dict)
            and isinstance(setting, tuple | list)
            and all(isinstance(entry, Real) for entry in setting)
        )
        nested = isinstance(self._structure, _BRANCHES) and isinstance(setting, _BRANCHES)
        if nested and not per_axis:
            return [v for _, v in leaves_like(name, setting, self._structure, "the result of fn")]
        return [setting] * len(leaves("", self._structure))


def _match(name: str, tree: Any, structure: Any, other: str) -> list[Any]:
    """The arrays of `tree`, which must have just the `structure` of `other`."""
    found = leaves_like(name, tree, structure, other)
    for path, value in found:
        if isinstance(value, _BRANCHES):
            raise ValueError(
                f"{path} is a {type(value).__name__}, but {other} has a single array there. "
                "Give both the same structure."
            )
    return [value for _, value in found]


def _check_outs(out: Any, x: Any) -> None:
    arrays = leaves("out", out)
    if arrays and not any(hasattr(array, "shape") for _, array in arrays):
        arrays = [("out", out)]  # A list of numbers, say, which is refused as a whole.
    for name, array in arrays:
        storage.check_out(name, array, x)
    for (name, array), (other_name, other) in combinations(arrays, 2):
        if may_alias(array, other):
            raise ValueError(f"{name} overlaps {other_name}. Give each output its own array.")


class _Output:
    stitcher: Painter | Joiner

    def __init__(self, convert: Converter, placement: Placement, blend: Any, out: Any) -> None:
        self.convert, self.placement, self.blend, self.out = convert, placement, blend, out

    def check(self, result: Any, count: int, sizes: Sequence[int]) -> Array:
        first, batch = not self.placement.axes, self.convert(result)
        self.placement.check(count, sizes, self.convert.backend.shape(batch))
        if first:  # Only now are the result's shape and dtype known.
            self.stitcher = self._stitcher(batch)
        return batch

    def _stitcher(self, first: Array) -> Painter | Joiner:
        convert, placement, out = self.convert, self.placement, self.out
        b = convert.backend
        blend = read_blend(self.blend, placement, b.dtype(first))
        dtype = b.dtype(first) if blend == "crop" else mean_dtype(b, convert.name, b.dtype(first))
        if not convert.in_place:
            return Joiner(b, placement, blend, dtype)
        if out is None:
            own = first.dtype if blend == "crop" else np.dtype(dtype)
            check_fits(placement.shape, own.itemsize, "The result of shape {}", _ON_DISK)
            out = np.empty(placement.shape, own)
        else:
            storage.check_dtype(f"out{placement.path}", out, first.dtype)
        if blend == "crop":
            return Painter(out, placement, blend, Blender(first.dtype))
        working, memory = np.dtype(blending_dtype(dtype)), convert.source.memory
        tensors = memory is not None and self.out is None and working in (np.float32, np.float64)
        blender = LibraryBlender(working, memory) if tensors else Blender(working)
        return Painter(out, placement, blend, blender)

    def finish(self) -> Any:
        if isinstance(self.stitcher, Joiner):
            return self.stitcher.finish()
        if self.out is not None:
            return self.out
        # `fn` may have rounded the size of the last tiles down.
        whole = self.stitcher.out[tuple(map(slice, self.placement.shape))]
        return self.convert.restore(np.ascontiguousarray(whole))
