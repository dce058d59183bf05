"""What an array library contributes: a few primitives, over which the lowerings are written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from transom.geometry.arguments import show
from transom.geometry.padding import Pair
from transom.geometry.sizes import Shape, Size, known, product
from transom.spec.implementation import Tuning

#: An array of any library. Lowerings use its arithmetic, comparison and logical operators too.
Array: TypeAlias = Any
#: `run(backend, call, *arrays)`, through which a lowering makes simpler calls.
Runner: TypeAlias = Callable[..., Any]
#: What `check_out` says to an `out` that overlaps an input.
OVERLAP = (
    "out overlaps x, so the result would overwrite elements that are still to be read. "
    "Pass a separate array."
)
#: No array is as large as this, even over many devices.
_MOST_ELEMENTS = 2**44


class Backend(ABC):
    """One library in the circumstances of one call. Dtypes go by NumPy's names, as "float32"."""

    #: For messages alone.
    name: str
    tuning: Tuning
    #: All that the rules of `tuning` may know of the circumstances, such as the kind of device.
    context: Hashable = None
    #: The engine that held when the call began, which its backward pass follows too.
    engine: str
    #: How the kernels reach the library's memory: a `kernels.Bridge`, or `None` if they cannot.
    bridge: Any = None
    #: `shortcut(backend, plan, dtype, specs)` gives the native operation as a function of the
    #: caller's arrays, which have the shapes and dtypes `specs`, or `None` if it cannot take them.
    shortcut: Any = None
    #: A module of `jvp`, `vjp`, `vmap`, `holds_arrays` and `zeros_like`, if the library has them.
    #: The first three take a function of arrays. For `vmap` it returns a tuple of arrays; for the
    #: others a pair of tuples, of the arrays to differentiate and of those to pass through.
    transforms: Any = None
    #: A module of `has_view`, `from_view`, `overlap`, `lerp` and `add_product`, if the library is
    #: a framework whose arrays can be written to, and can share their memory with NumPy's.
    memory: Any = None
    #: The library's Array API namespace, if the primitives are written in that.
    xp: Any = None
    #: Types that are surely the library's arrays, which saves looking up their backend.
    array_types: tuple[type, ...] = ()
    #: Whether shapes are plain integers and values can be read, so plans may be cached.
    eager = True
    #: Whether `x` may be differentiated, so that it matters which element a maximum came from.
    differentiable = False
    #: Whether `fold` reads broadcast patches where they lie, and beats a convolution with ones.
    spreads_by_fold = False
    #: Whether settings and positions along an axis must fit in 32 bits.
    counts_in_32_bits = False
    widest_int = "int64"
    widest_float = "float64"

    @property
    def key(self) -> Hashable:
        """Equal for backends that make equal arrays, so that those can be kept under it."""
        return self.name, self.context

    @property
    def cpu(self) -> bool:
        """Whether the call runs on the host, as it does unless `context.cpu` says otherwise."""
        return getattr(self.context, "cpu", True)

    # The dtype, memory and place of results

    def autocast(self, dtype: str) -> str:
        """The type that mixed precision gives a convolution that would otherwise be `dtype`."""
        return dtype

    def check_fits(self, shape: Shape, dtype: str, what: str) -> None:
        """Refuse an array that could not be allocated, where the library would not do so well."""
        # These libraries end the process once the count of an array's bytes overflows.
        if self.counts_in_32_bits and product([n for n in shape if known(n)]) > _MOST_ELEMENTS:
            raise ValueError(
                f"{what.format(show(shape))} would be more than {self.name} can hold. "
                "Check window, stride, dilation, padding and output_size."
            )

    def finish(self, x: Array) -> Array:
        """Put a result in the memory order that the library's users expect."""
        return x

    def beside(self, x: Array, like: Array) -> Array:
        """Move a new array to the device of `like`, where the backend did not make it there."""
        return x

    def check_out(self, out: Any, inputs: Sequence[Array]) -> None:
        """Refuse an `out` that `out[...] = result` cannot fill, or that overlaps any `inputs`."""
        raise TypeError(
            f"out cannot be written to in place, since x belongs to {self.name}. "
            "Leave it out, and use the result that is returned."
        )

    def around(self, steps: Callable[..., Any], plan: Any, dtype: str, arrays: Any) -> Any:
        """`steps(self, plan, dtype, arrays)`: the way from a caller's arrays to the result.

        A library whose transposes are copies may compile it as a whole, and note their orders.
        """
        return steps(self, plan, dtype, arrays)

    # Primitives

    def shape(self, x: Array) -> Shape:
        """The sizes of `x`, with a `Symbolic` for each that is known only at run time."""
        return tuple(x.shape)

    def read_sizes(self, value: Any) -> Any:
        """An `output_size`, with a `Symbolic` in place of each traced integer in it."""
        return value

    @abstractmethod
    def dtype(self, x: Array) -> str: ...

    @abstractmethod
    def from_numpy(self, x: np.ndarray) -> Array: ...

    def to_numpy(self, x: Array) -> np.ndarray:
        """The values on the host, from any device. They may share their memory with `x`."""
        return np.asarray(x)

    @abstractmethod
    def constant(self, x: Array) -> Array:
        """A copy of an array of this library or of NumPy, without gradient, that may be kept."""

    @abstractmethod
    def arange(self, count: Size) -> Array:
        """0 to `count - 1`, in `widest_int`."""

    @abstractmethod
    def cast(self, x: Array, dtype: str) -> Array: ...

    @abstractmethod
    def reshape(self, x: Array, shape: Sequence[Size]) -> Array: ...

    @abstractmethod
    def permute(self, x: Array, order: Sequence[int]) -> Array: ...

    @abstractmethod
    def broadcast(self, x: Array, shape: Sequence[Size]) -> Array: ...

    @abstractmethod
    def pad(self, x: Array, pads: Sequence[Pair], value: Any = 0) -> Array:
        """Add a `(low, high)` pair of elements, never negative, to every axis."""

    @abstractmethod
    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        """Join arrays into a new one, even if there is only one."""

    @abstractmethod
    def take(self, x: Array, indices: Array, axis: int) -> Array:
        """Gather by a vector of indices, all in range."""

    @abstractmethod
    def take_along(self, x: Array, indices: Array, axis: int) -> Array:
        """Gather by indices that have the shape of `x` on every other axis."""

    @abstractmethod
    def where(self, condition: Array, a: Array, b: Array) -> Array:
        """Select with broadcasting; `b` may be a Python number."""

    @abstractmethod
    def sum(self, x: Array, axis: int) -> Array:
        """Sum over one axis, which is dropped."""

    @abstractmethod
    def argmax(self, x: Array, axis: int) -> Array:
        """The first maximum, or a NaN, along an axis, which keeps a size of 1."""

    @abstractmethod
    def sort(self, x: Array) -> Array:
        """Each row of a matrix that holds no NaN, in rising order."""

    @abstractmethod
    def round(self, x: Array) -> Array:
        """The nearest whole numbers, in the same floating dtype. A half goes to the even one."""

    @abstractmethod
    def fft(self, x: Array, kind: str, axis: int) -> Array:
        """NumPy's "fft", "ifft", "rfft" or "irfft" with `norm="ortho"`, on an even, known length.

        A spectrum need allow no more than this, `slice`, and sums and products with others.
        """

    @abstractmethod
    def matmul(self, a: Array, b: Array) -> Array:
        """Multiply stacks of matrices with equal leading axes."""

    @abstractmethod
    def scatter(self, x: Array, indices: Array, size: Size) -> Array:
        """Zeros of (rows, size) with `out[r, indices[r, i]] = x[r, i]`; the last one wins."""

    @abstractmethod
    def bounds(self, x: Array) -> tuple[int, int] | None:
        """The least and greatest of some integers, or `None` if they cannot be read now."""

    def eigh(self, x: Array) -> tuple[Array, Array]:
        """The eigenvalues and eigenvectors of a stack of symmetric matrices."""
        raise TypeError(
            f"factor belongs to {self.name}, which has no eigendecomposition. "
            "Decompose it as a NumPy array, and pass the result."
        )

    # Primitives with a general form, which a library may improve on

    def slice(self, x: Array, axis: int, start: Size, count: Size, step: int = 1) -> Array:
        """`count` elements of one axis, all in range."""
        stop = start + (count - 1) * step + 1
        return x[(slice(None),) * axis + (slice(start, stop, step), ...)]

    def zeros(self, shape: Sequence[Size], dtype: str) -> Array:
        """Zeros of at least one axis, which may be a broadcast view."""
        return self.broadcast(self.cast(self.arange(1), dtype), shape)

    def sum_in_blocks(self, x: Array, axis: int, most: int = 256) -> Array:
        """`sum` of at most `most` terms at a time. Libraries that add them one by one drift."""
        shape = self.shape(x)
        size = shape[axis]
        if not known(size) or size <= most:
            return self.sum(x, axis)
        # A block that divides the axis saves slicing it, which may be a copy.
        block = ([n for n in range(most, most // 4, -1) if size % n == 0] or [most])[0]
        count, rest = size // block, size % block
        whole = self.slice(x, axis, 0, size - rest)
        blocks = self.reshape(whole, [*shape[:axis], count, block, *shape[axis + 1 :]])
        total = self.sum_in_blocks(self.sum(blocks, axis + 1), axis, most)
        return total + self.sum(self.slice(x, axis, size - rest, rest), axis) if rest else total

    def flip(self, x: Array, axis: int) -> Array:
        size = self.shape(x)[axis]
        return self.take(x, (size - 1) - self.arange(size), axis)

    def maximum(self, a: Array, b: Array) -> Array:
        """The larger of each pair. A NaN wins, and a tie gives its whole gradient to `a`."""
        return self.where((b > a) | (b != b), b, a)

    def index_add(self, x: Array, indices: Array, values: Array, axis: int) -> Array:
        """`x` with each slice of `values` along `axis` added at its index; indices may repeat."""
        shape = self.shape(x)
        column = [shape[axis] if i == axis else 1 for i in range(len(shape))]
        for i in range(self.shape(values)[axis]):
            hit = self.reshape(self.arange(shape[axis]) == self.slice(indices, 0, i, 1), column)
            x = x + self.where(hit, self.slice(values, axis, i, 1), 0)
        return x

    def stack(self, values: Sequence[Any]) -> Array:
        """Join arrays or numbers of one shape along a new first axis. It needs `xp`."""
        return self.xp.stack([self.xp.asarray(x) for x in values])

    def split(self, x: Array, count: int) -> Sequence[Array]:
        """Cut the last axis into `count` equal parts."""
        *rest, size = self.shape(x)
        return [self.slice(x, len(rest), i * (size // count), size // count) for i in range(count)]

    def segment_sum(self, rows: Array, indices: Array, count: Size) -> Array:
        """`count` rows, each the sum of those of `rows` that have its index."""
        zeros = self.zeros([count, self.shape(rows)[1]], self.dtype(rows))
        return self.index_add(zeros, indices, rows, 0)


def overlaps_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether some axis steps by less than the axes of smaller strides span."""
    span = 0
    for stride, size in sorted(zip(map(abs, strides), shape)):
        if size > 1 and stride <= span:
            return all(shape)
        span += (size - 1) * stride
    return False
