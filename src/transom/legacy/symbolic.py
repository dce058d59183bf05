"""Lets every function take the symbolic tensors of a functional model.

Such a call becomes one node of the model. The function itself then only ever sees real tensors, or
the library's own stand-ins while the node's shape is worked out.
"""

import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from itertools import chain, combinations, islice, product
from typing import Any, cast

import keras
import numpy as np
from keras import tree

from transom.backends.foreign import FunctionT, unconverted
from transom.geometry.arguments import option
from transom.legacy import recipes, scopes, size_arithmetic
from transom.legacy.arguments import holds, tensor
from transom.legacy.native import native

#: What a node can run, by name. Saved models refer to these names.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **size_arithmetic.OPERATORS,
    **{name: getattr(operator, name) for name in ("truediv", "neg", "lt", "le", "gt", "ge")},
}

#: Those of them that are `inline`.
_INLINE: set[str] = set()

#: Unknown sizes take each of these in turn; a size of the result that changes is unknown too.
_TRIAL_SIZES = (24, 48)
#: An unknown rank takes the first of these that the function accepts.
_TRIAL_RANKS = (2, 1, 3, 4, 5)
_MOST_GUESSES = 32

#: Where these functions are told the shape of their result. Trials would fail for them, since the
#: unknown sizes in that shape are seldom those of the first argument.
_SHAPE_ARGUMENTS = {"reshape": 1, "conv2d_transpose": 2, "conv3d_transpose": 2}


def node(function: FunctionT) -> FunctionT:
    """Decorate a function, so that a call on symbolic tensors becomes a node."""
    return _deferring(function, keras.KerasTensor)


def inline(function: FunctionT) -> FunctionT:
    """Decorate a function whose operations take symbolic tensors, if their rank is known.

    It suits functions that trial sizes would mislead, as when a window is longer than they are.
    Symbolic sizes make a node, and so do variables, which must be read each time that it runs.
    """
    _INLINE.add(function.__name__)
    return _deferring(function, (SymbolicSizes, Unranked))


def _deferring(function: FunctionT, kind: Any) -> FunctionT:
    """Make a node of a call that is given a `kind`, or both variables and symbols."""
    name = function.__name__

    @wraps(unconverted(function))
    def deferring(*args: Any, **kwargs: Any) -> Any:
        if holds(kind, (args, kwargs)) or _mixes_variables_and_symbols(args, kwargs):
            bound = inspect.signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            return BackendCall(name)(*map(_storable, bound.args))
        if size_arithmetic.applies(name, args, kwargs) and native.sizes_stay_on_host():
            result = size_arithmetic.compute(name, args, kwargs)
            if result is not None:
                return result
        if any(map(native.lacks_rank, tree.flatten((args, kwargs)))):
            return (native.at_any_rank(name) or function)(*args, **kwargs)
        return recipes.call(function, *args, **kwargs)

    _FUNCTIONS[name] = deferring
    return cast(FunctionT, deferring)


def _mixes_variables_and_symbols(*arguments: Any) -> bool:
    return holds(keras.KerasTensor, arguments) and bool(recipes.variables_in(arguments))


def _storable(value: Any) -> Any:
    """An argument in a form that a saved model can hold."""
    if isinstance(value, range):
        return list(value)
    if isinstance(value, (np.dtype, type)) or type(value).__name__.lower() == "dtype":
        return keras.backend.standardize_dtype(value)
    return value


def _size_operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "SymbolicSizes", other: Any) -> Any:
        if not isinstance(other, (int, np.integer, slice, SymbolicSizes)):
            return getattr(keras.KerasTensor, f"__{'r' if reflected else ''}{name}__")(self, other)
        return BackendCall(name)(*((other, self) if reflected else (self, other)))

    return method


class SymbolicSizes(keras.KerasTensor):
    """A symbolic shape, or integers computed from one, with its value for each trial size."""

    def __init__(self, trials: list[Any]) -> None:
        self.trials = [np.asarray(trial)[()] for trial in trials]
        super().__init__(self.trials[0].shape, self.trials[0].dtype.name)

    def __iter__(self) -> Iterator[Any]:
        return iter([self[i] for i in range(len(self.trials[0]))])

    __getitem__ = _size_operator("getitem")
    __add__, __radd__ = _size_operator("add"), _size_operator("add", reflected=True)
    __sub__, __rsub__ = _size_operator("sub"), _size_operator("sub", reflected=True)
    __mul__, __rmul__ = _size_operator("mul"), _size_operator("mul", reflected=True)
    __floordiv__, __mod__ = _size_operator("floordiv"), _size_operator("mod")


def _unranked_operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        return BackendCall(name)(*(operands[::-1] if reflected else operands))

    return method


class Unranked(keras.KerasTensor):
    """A symbolic tensor with an unknown number of axes. Keras itself takes it for a scalar."""

    def __init__(self, dtype: str, name: str | None = None) -> None:
        super().__init__((), dtype, name=name)


for _name in ("getitem", "neg", "abs", "lt", "le", "gt", "ge"):
    setattr(Unranked, f"__{_name}__", _unranked_operator(_name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Unranked, f"__{_name}__", _unranked_operator(_name))
    setattr(Unranked, f"__r{_name}__", _unranked_operator(_name, reflected=True))


@keras.saving.register_keras_serializable(package="transom")
class BackendCall(keras.Operation):
    """A function of `transom.legacy.backend` as a node of a functional model.

    Saved models hold this class's name and configuration, so neither may change.
    """

    def __init__(self, function: str, name: str | None = None) -> None:
        super().__init__(name=name or f"k_{function}_{keras.backend.get_uid(f'k_{function}')}")
        self.function = option("function", function, tuple(_FUNCTIONS))

    def call(self, *args: Any) -> Any:
        result = _FUNCTIONS[self.function](*args)
        return tensor(result) if isinstance(result, keras.Variable) else result

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "function": self.function}

    def compute_output_spec(self, *args: Any) -> Any:
        if self.function == "update":
            return keras.KerasTensor(args[0].shape, args[0].dtype)
        if holds(Unranked, args):
            return self._infer_without_ranks(args)
        if self.function in _INLINE and not holds(SymbolicSizes, args):
            y = inspect.unwrap(_FUNCTIONS[self.function])(*args)
            return keras.KerasTensor(y.shape, y.dtype)
        try:
            return self._infer(args, {})
        except Exception as error:  # Each library has its own errors for shapes that differ.
            for pinned in islice(_pinnings(args), _MOST_GUESSES):
                with suppress(Exception):
                    return self._infer(args, pinned)
            error.add_note(f"K.{self.function} was tried with {_TRIAL_SIZES} for unknown sizes.")
            raise

    def _infer_without_ranks(self, args: tuple[Any, ...]) -> Any:
        """Trial ranks show the dtypes of the results, but not their shapes."""
        leaves = tree.flatten(args)
        count = sum(isinstance(x, Unranked) for x in leaves)
        errors = []
        for guess in islice(product(_TRIAL_RANKS, repeat=count), _MOST_GUESSES):
            ranks = iter(guess)
            ranked = [
                keras.KerasTensor((None,) * next(ranks), x.dtype) if isinstance(x, Unranked) else x
                for x in leaves
            ]
            try:
                results = self.compute_output_spec(*tree.pack_sequence_as(args, ranked))
            except Exception as error:
                errors.append(error)
            else:
                return tree.map_structure(lambda y: Unranked(y.dtype), results)
        raise errors[0]

    def _infer(self, args: tuple[Any, ...], pinned: dict[int, int]) -> Any:
        trials = [_with_trial_sizes(args, trial, pinned) for trial in range(len(_TRIAL_SIZES))]
        if self.function in _SHAPE_ARGUMENTS:
            first, second = (trial[_SHAPE_ARGUMENTS[self.function]] for trial in trials)
            shape = [
                int(m) if m == n and m not in (None, -1) else None for m, n in zip(first, second)
            ]
            return keras.KerasTensor(shape, args[0].dtype)
        if self.function == "shape":
            return SymbolicSizes([np.array(np.shape(x), "int32") for (x,) in trials])
        if size_arithmetic.applies(self.function, trials[0], {}):
            values = [size_arithmetic.compute(self.function, trial, {}) for trial in trials]
            if values[0] is not None:
                return SymbolicSizes(values)
        return tree.map_structure(_common_spec, *map(self._result_spec, trials))

    def _result_spec(self, args: tuple[Any, ...]) -> Any:
        leaves = tree.flatten(args)

        def call(*stand_ins: Any) -> Any:  # JAX would trace the settings too, were they passed.
            given = iter(stand_ins)
            real = [next(given) if isinstance(x, keras.KerasTensor) else x for x in leaves]
            return self.call(*tree.pack_sequence_as(args, real))

        specs = [x for x in leaves if isinstance(x, keras.KerasTensor)]
        return scopes.compute_output_spec(call, *specs)


def _pinnings(args: tuple[Any, ...]) -> Iterator[dict[int, int]]:
    """Guesses at unknown sizes, by axis, for when one argument fixes those of another."""
    shapes = [tuple(x.shape) for x in tree.flatten(args) if hasattr(x, "shape")]
    axes = sorted({axis for shape in shapes for axis, size in enumerate(shape) if size is None})

    def candidates(axis: int) -> list[int]:
        aligned = [size for shape in shapes for size in shape[axis : axis + 1]]
        known = dict.fromkeys([*aligned, *chain(*shapes)])
        return [size for size in known if size not in (None, 1)]

    for count in range(1, len(axes) + 1):
        for chosen in combinations(axes, count):
            for sizes in product(*map(candidates, chosen)):
                yield dict(zip(chosen, sizes))


def _with_trial_sizes(args: tuple[Any, ...], trial: int, pinned: dict[int, int]) -> Any:
    def filled(x: Any) -> Any:
        if isinstance(x, SymbolicSizes):
            return x.trials[trial]
        if not isinstance(x, keras.KerasTensor):
            return x
        shape = [
            pinned.get(axis, _TRIAL_SIZES[trial]) if size is None else size
            for axis, size in enumerate(x.shape)
        ]
        return keras.KerasTensor(shape, x.dtype, sparse=x.sparse)

    return tree.map_structure(filled, args)


def _common_spec(a: Any, b: Any) -> Any:
    if a is None:
        return None
    shape = [m if m == n else None for m, n in zip(a.shape, b.shape)]
    return keras.KerasTensor(shape, a.dtype, sparse=getattr(a, "sparse", False))
