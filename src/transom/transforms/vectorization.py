"""`numpy.vectorize` on each library's own `vmap`."""

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any

import numpy as np

from transom.backends.foreign import unconverted
from transom.geometry.arguments import show
from transom.geometry.sizes import Shape, broadcast_shapes, is_one
from transom.spec.backend import Array
from transom.transforms.arrays import CommonLibrary
from transom.transforms.signature import Core, Signature, match_core, parse


@unconverted
def vectorize(
    fun: Callable[..., Any],
    *,
    excluded: Collection[int | str] = frozenset(),
    signature: str | None = None,
) -> Callable[..., Any]:
    """Make a function of scalars, or of core dimensions, broadcast over its arguments.

    On PyTorch, JAX and TensorFlow, `fun` is traced once by the library's `vmap`, so it cannot
    branch on values. On NumPy and other Array API libraries it runs in a loop.

    Args:
        fun: Returns one array, or a tuple or list of them.
        excluded: Positions and names of the arguments that reach `fun` as they are. Either
            spelling holds however the argument is passed. `None` always arrives as it is.
        signature: The core dimensions of the other arguments (positional, then keyword, in the
            order of the call) and of the outputs, such as "(m,n),(n)->(m)". A number is a fixed
            size. By default all are scalars.

    Examples:
        >>> dot = tr.transforms.vectorize(np.dot, signature="(n),(n)->()")
        >>> dot(np.array([[1, 2], [3, 4]]), np.array([10, 1]))
        array([12, 34])
    """
    if not callable(fun):
        raise TypeError(f"fun={show(fun)} is not callable. Pass the function to vectorize.")
    skipped = _read_excluded(fun, excluded)
    parsed = None if signature is None else parse(signature)

    @unconverted
    @wraps(fun, updated=())
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        return _VectorizedCall(fun, skipped, parsed, args, kwargs).run()

    return vectorized


def _read_excluded(fun: Callable[..., Any], excluded: Any) -> set[int | str]:
    """The excluded arguments, each by position and by name where `fun` tells both."""
    given = () if excluded is None else excluded
    if isinstance(given, str) or not (
        isinstance(given, Collection)
        and all(isinstance(key, (str, int, np.integer)) and type(key) is not bool for key in given)
    ):
        raise TypeError(
            f"excluded={show(excluded)} is not a set of integers and strings. "
            "Pass positions and names, such as {0, 'axis'}."
        )
    skipped: set[int | str] = {key if isinstance(key, str) else int(key) for key in given}
    if any(isinstance(key, int) and key < 0 for key in skipped):
        raise ValueError(f"excluded={show(excluded)} holds a negative position. Count from 0.")
    try:
        parameters = list(inspect.signature(fun).parameters.values()) if skipped else []
    except (TypeError, ValueError):  # Many compiled functions have no signature.
        parameters = []
    for position, parameter in enumerate(parameters):
        spellings: set[int | str] = {position, parameter.name}
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and spellings & skipped:
            skipped |= spellings
    return skipped


class _VectorizedCall:
    """One call of a vectorized function, with its arguments checked against the signature."""

    def __init__(
        self,
        fun: Callable[..., Any],
        skipped: set[int | str],
        signature: Signature | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.fun, self.signature, self.args, self.kwargs = fun, signature, args, kwargs
        self.text = signature.text if signature else ""
        self.sizes: dict[str, tuple[int, str]] = {}
        #: What `fun` returns several outputs in, if it does; known once it has run.
        self.container: type | None = None

        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        given = [(key, value) for key, value in given if key not in skipped]
        cores = signature.inputs if signature else ((),) * len(given)
        if len(cores) != len(given):
            raise TypeError(
                f"signature={self.text!r} has {len(cores)} inputs, but the call has {len(given)} "
                "arguments that are not excluded. Give each of them its core dimensions."
            )
        self.common = CommonLibrary(
            [(_name(key), value) for key, value in given if value is not None]
        )
        #: For each array: its position or name, the array, and its sizes before the core.
        self.keys: list[int | str] = []
        self.arrays: list[Array] = []
        self.batches: list[Shape] = []
        for (key, value), core in zip(given, cores):
            self._add(key, value, core)
        self.batch = self._broadcast()

    def _add(self, key: int | str, value: Any, core: Core) -> None:
        if value is None and core:
            raise ValueError(
                f"{_name(key)} is None, but signature={self.text!r} gives it core dimensions. "
                "Pass an array, or exclude the argument."
            )
        # A Python integer stays one, so that it serves as an index and mixes with any dtype.
        if value is None or (isinstance(value, int) and not core and self.common.leader):
            return
        array = self.common.convert(_name(key), value)
        shape = self.common.backend.shape(array)
        match_core(self.text, _name(key), shape, core, self.sizes)
        self.keys.append(key)
        self.arrays.append(array)
        self.batches.append(shape[: len(shape) - len(core)])

    def _broadcast(self) -> Shape:
        common = broadcast_shapes(self.batches)
        if common is None:
            shapes = [f"{show(b)} of {_name(key)}" for key, b in zip(self.keys, self.batches)]
            raise ValueError(
                "The arguments' shapes, without any core dimensions, do not broadcast: "
                f"{', '.join(shapes)}. Make the sizes on each axis equal or 1."
            )
        return common

    def run(self) -> Any:
        b = self.common.backend
        if b.transforms is not None:
            outputs = self._map(b.transforms, self.arrays, len(self.batch))
        elif b.xp is not None:
            outputs = self._loop(b.xp)
        else:
            raise TypeError(
                f"{self.common.leader} belongs to {b.name}, which has no vmap. "
                "Write the function with operations that broadcast."
            )
        return self.container(outputs) if self.container else outputs[0]

    def _map(self, library: Any, arrays: Sequence[Array], rank: int) -> tuple[Array, ...]:
        """Map over the last `rank` batch axes, one `vmap` each, so that nothing is copied out."""
        if rank == 0:
            return self._checked(self._apply(arrays))
        arrays, mapped = list(arrays), []
        for i, batch in enumerate(self.batches):
            if len(batch) < rank:
                continue
            if is_one(batch[-rank]) and not is_one(self.batch[-rank]):
                arrays[i] = arrays[i][0]
            else:
                mapped.append(i)

        def inner(*slices: Array) -> tuple[Array, ...]:
            taken = dict(zip(mapped, slices))
            return self._map(library, [taken.get(i, x) for i, x in enumerate(arrays)], rank - 1)

        return library.vmap(inner, tuple([arrays[i] for i in mapped]))

    def _loop(self, xp: Any) -> tuple[Array, ...]:
        cores = [x.shape[len(batch) :] for x, batch in zip(self.arrays, self.batches)]
        if 0 in self.batch:
            # Only `fun` knows the outputs' shapes and dtypes, so it runs once, on ones.
            ones = [xp.ones(c, dtype=x.dtype, device=x.device) for x, c in zip(self.arrays, cores)]
            with np.errstate(all="ignore"):
                found = self._stack([self._apply(ones)])
            shapes = [(*self.batch, *y.shape[1:]) for y in found]
            return tuple(
                [xp.empty(s, dtype=y.dtype, device=y.device) for y, s in zip(found, shapes)]
            )
        arrays = [xp.broadcast_to(x, (*self.batch, *core)) for x, core in zip(self.arrays, cores)]
        whole = [(slice(None),) * len(core) for core in cores]
        rows = [
            self._apply([x[index + rest] for x, rest in zip(arrays, whole)])
            for index in np.ndindex(self.batch)
        ]
        return tuple([xp.reshape(y, (*self.batch, *y.shape[1:])) for y in self._stack(rows)])

    def _stack(self, rows: list[tuple[Any, ...]]) -> list[Array]:
        """One array for each output, from the outputs for some elements."""
        if len(counts := sorted({len(row) for row in rows})) > 1:
            raise ValueError(
                f"fun returned {counts[0]} outputs for one element and {counts[-1]} for another. "
                "Return the same number for each."
            )
        try:
            stacks = [self.common.backend.stack(values) for values in zip(*rows)]
        except ValueError as error:
            raise ValueError(
                "fun returned arrays of inconsistent sizes for different elements, which cannot "
                "be stacked. Return the same shape for each."
            ) from error
        self._checked(tuple([y[0, ...] for y in stacks]))
        return stacks

    def _apply(self, arrays: Sequence[Array]) -> tuple[Any, ...]:
        args, kwargs = list(self.args), dict(self.kwargs)
        for key, array in zip(self.keys, arrays):
            if isinstance(key, int):
                args[key] = array
            else:
                kwargs[key] = array
        result = self.fun(*args, **kwargs)
        if isinstance(result, tuple):
            self.container = tuple
        else:
            self.container = list if self._lists_outputs(result) else None
        return tuple(result) if self.container else (result,)

    def _lists_outputs(self, result: Any) -> bool:
        """Whether `result` is a list of outputs, rather than of the rows of the only output."""
        if not isinstance(result, list):
            return False
        if self.signature is None or len(self.signature.outputs) > 1:
            return True
        return len(result) == 1 and np.ndim(result[0]) == len(self.signature.outputs[0])

    def _checked(self, results: tuple[Any, ...]) -> tuple[Array, ...]:
        """The outputs for one element as arrays, checked against the signature."""
        cores = self.signature.outputs if self.signature else ((),) * len(results)
        if len(results) != len(cores):
            raise ValueError(
                f"signature={self.text!r} has {len(cores)} outputs, but fun returned "
                f"{len(results)}. Return a tuple with one array for each."
            )
        outputs = []
        for i, (result, core) in enumerate(zip(results, cores)):
            name = f"output {i}"
            outputs.append(self.common.convert(name, result))
            shape = self.common.backend.shape(outputs[-1])
            if len(shape) != len(core):
                raise ValueError(
                    f"{name} of fun has shape {show(shape)}, but signature={self.text or None!r} "
                    f"gives it {len(core)} core dimensions. Pass a signature that names its axes."
                )
            match_core(self.text, name, shape, core, self.sizes)
        return tuple(outputs)


def _name(key: int | str) -> str:
    return f"argument {key!r}"
