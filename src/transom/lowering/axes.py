"""Small steps along an axis that several lowerings share."""

from collections.abc import Sequence

from transom.geometry.axis import Axis
from transom.geometry.sizes import Size, is_zero
from transom.spec.backend import Array, Backend


def is_padded(axis: Axis) -> bool:
    """Whether the axis is padded or cropped, or may be."""
    return not (is_zero(axis.pad[0]) and is_zero(axis.pad[1]))


def resplit(b: Backend, x: Array, dim: int, count: int, sizes: Sequence[Size]) -> Array:
    """Reshape the `count` axes from `dim` on into `sizes`."""
    shape = b.shape(x)
    return b.reshape(x, (*shape[:dim], *sizes, *shape[dim + count :]))


def along(b: Backend, vector: Array, dim: int, ndim: int) -> Array:
    """Shape a vector so that it broadcasts along axis `dim` of `ndim`."""
    return b.reshape(vector, [b.shape(vector)[0] if i == dim else 1 for i in range(ndim)])


def stack(b: Backend, arrays: Sequence[Array], dim: int) -> Array:
    return b.concat([resplit(b, array, dim, 0, [1]) for array in arrays], dim)


def pad_axes(b: Backend, x: Array, pads: dict[int, tuple[Size, Size]], value: object = 0) -> Array:
    """Pad the axes that `pads` names, if there is anything to add."""
    if all(is_zero(low) and is_zero(high) for low, high in pads.values()):
        return x
    pairs = [pads.get(dim, (0, 0)) for dim in range(len(b.shape(x)))]
    if b.counts_in_32_bits:
        shape = tuple([size + low + high for size, (low, high) in zip(b.shape(x), pairs)])
        b.check_fits(shape, b.dtype(x), "The padded input")
    return b.pad(x, pairs, value)


def dilate(b: Backend, x: Array, dim: int, step: int) -> Array:
    """Put `step - 1` zeros between neighbours along `dim`."""
    size = b.shape(x)[dim]
    if step == 1 or is_zero(size - 1):
        return x
    x = pad_axes(b, resplit(b, x, dim, 1, [size, 1]), {dim + 1: (0, step - 1)})
    return b.slice(resplit(b, x, dim, 2, [size * step]), dim, 0, (size - 1) * step + 1)


def tap(b: Backend, x: Array, dim: int, axis: Axis, index: int) -> Array:
    """Element `index` of every window along `dim` of a padded array."""
    return b.slice(x, dim, index * axis.dilation, axis.output_size, axis.stride)


def tap_at(b: Backend, x: Array, axes: Sequence[Axis], indices: Sequence[int]) -> Array:
    """`tap` along every spatial axis of a padded canonical array."""
    for dim, (axis, index) in enumerate(zip(axes, indices), 1):
        x = tap(b, x, dim, axis, index)
    return x


def take_grid(b: Backend, x: Array, dim: int, indices: Array) -> Array:
    """Replace axis `dim` by the two axes of a matrix of indices into it."""
    rows, columns = b.shape(indices)
    taken = b.take(x, b.reshape(indices, [rows * columns]), dim)
    return resplit(b, taken, dim, 1, [rows, columns])
