"""Jacobian-vector and vector-Jacobian products on nested arguments."""

from collections.abc import Callable, Sequence
from typing import Any

from transom.backends import backend_of
from transom.backends.foreign import unconverted
from transom.geometry.arguments import flag, show
from transom.geometry.sizes import same_shape
from transom.ops.trees import leaves, leaves_like, rebuild
from transom.ops.wrappers import underlying
from transom.spec.backend import Array
from transom.spec.dtypes import is_floating
from transom.transforms.arrays import CommonLibrary


@unconverted
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Evaluate `fun(*primals)` and its derivative along `tangents`, in forward mode.

    Args:
        fun: A function of PyTorch, JAX or TensorFlow arrays. Its arguments and its result may be
            nested in tuples, lists and dicts.
        primals: A tuple or list of its arguments, all floating. NumPy arrays and Python floats
            may accompany a framework's arrays.
        tangents: The direction, with the structure and shapes of `primals`. Each is cast to its
            primal's dtype, and `None` in place of an array stands for zeros.
        has_aux: Whether `fun` returns a pair `(output, aux)`, whose `aux` is not differentiated.

    Returns:
        `(output, tangent)`, or `(output, tangent, aux)`. The tangent has the output's structure,
        with zeros where that is an integer or does not depend on `primals`.

    Examples:
        >>> import torch
        >>> tr.transforms.jvp(lambda x: x**2, (torch.tensor(3.0),), (1,))
        (tensor(9.), tensor(6.))
    """
    if not isinstance(primals, (tuple, list)):
        raise TypeError(
            f"primals={show(primals)} is not a tuple or list of arguments. "
            "For a function of one argument, pass (x,) and (tangent,)."
        )
    flat = _FlatFunction("jvp", fun, primals, has_aux)
    directions = leaves_like("tangents", tangents, primals, "primals")
    seeds = [flat.seed(name, value, x) for (name, value), x in zip(directions, flat.primals)]
    floating, derivatives, passed = flat.library.jvp(flat.call, flat.primals, tuple(seeds))
    zeros = [flat.library.zeros_like(x) for x in passed[: flat.floating.count(False)]]
    return flat.output(floating, passed), flat.output(derivatives, zeros), *flat.aux(passed)


@unconverted
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Evaluate `fun(*primals)`, and return with it the function that runs reverse mode.

    The arguments are those of `jvp`.

    Returns:
        `(output, pullback)`, or `(output, pullback, aux)`. `pullback` takes a cotangent with the
        output's structure and returns a tuple of one gradient for each of `primals`, zeros where
        the output does not depend on it. It may be called many times. On complex numbers it is
        the adjoint (the conjugate transpose) of `jvp`.

    Examples:
        >>> import torch
        >>> y, pullback = tr.transforms.vjp(torch.mul, torch.tensor(2.0), torch.tensor(3.0))
        >>> pullback(10)
        (tensor(30.), tensor(20.))
    """
    flat = _FlatFunction("vjp", fun, primals, has_aux)
    floating, flat_pullback, passed = flat.library.vjp(flat.call, flat.primals)
    output = flat.output(floating, passed)
    # A copy of the structure, as the caller may change the output's lists and dicts.
    model = flat.output(floating, passed)

    @unconverted
    def pullback(cotangent: Any) -> tuple[Any, ...]:
        given = leaves_like("cotangent", cotangent, model, "output")
        given = [entry for entry, wanted in zip(given, flat.floating) if wanted]
        given = given or [("cotangent", None)]
        seeds = [flat.seed(name, value, y) for (name, value), y in zip(given, floating)]
        return rebuild(flat.arguments, flat_pullback(tuple(seeds)))

    return output, pullback, *flat.aux(passed)


class _FlatFunction:
    """A function of nested values, in the one form that all three libraries treat alike.

    `call` takes arrays. It returns the floating outputs, and apart from them the arrays to pass
    through: the integer outputs, then those in `aux`. It notes the structures as it runs.
    """

    def __init__(self, transform: str, fun: Any, primals: Sequence[Any], has_aux: bool) -> None:
        if not callable(fun):
            raise TypeError(f"fun={show(fun)} is not callable. Pass a function of the primals.")
        self.fun, self.has_aux = fun, flag("has_aux", has_aux)
        named = leaves("primals", primals)
        if not named:
            raise ValueError(f"primals={show(primals)} holds no array. Pass at least one.")
        self.common = CommonLibrary(named)
        b = self.common.backend
        self.library = b.transforms
        if self.library is None:
            raise TypeError(
                f"primals belong to {b.name}, which has no automatic differentiation that "
                f"{transform} can use. Pass arrays of PyTorch, JAX or TensorFlow."
            )
        self.primals = tuple([self.common.convert(name, value) for name, value in named])
        for (name, _), x in zip(named, self.primals):
            if not is_floating(b.dtype(x)):
                raise TypeError(
                    f"{name} has dtype {b.dtype(x)}, which has no derivative. Make it floating, "
                    "or let fun close over it."
                )
        self.arguments = rebuild(tuple(primals), self.primals)
        self.floating: list[bool] = []
        self._output: Any = None
        self._aux: Any = None

    def call(self, *arrays: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        output, aux = self.fun(*rebuild(self.arguments, arrays)), None
        if self.has_aux:
            if not (isinstance(output, (tuple, list)) and len(output) == 2):
                raise TypeError(
                    f"has_aux=True, but fun returned {show(output)}, which is not a pair. "
                    "Return (output, aux)."
                )
            output, aux = output
        outputs = [self.common.convert(name, y) for name, y in leaves("output", output)]
        self._output, self._aux = output, aux
        self.floating = [is_floating(self.common.backend.dtype(y)) for y in outputs]
        floating = [y for y, wanted in zip(outputs, self.floating) if wanted]
        passed = [y for y, wanted in zip(outputs, self.floating) if not wanted]
        passed += [value for _, value in leaves("aux", aux) if self.library.holds_arrays(value)]
        # PyTorch and TensorFlow refuse to differentiate nothing, so an argument stands in.
        return tuple(floating) or arrays[:1], tuple(passed)

    def output(self, floating: Sequence[Array], passed: Sequence[Array]) -> Any:
        """The output's structure, from what `call` returned."""
        floats, integers = iter(floating), iter(passed)
        return rebuild(self._output, [next(floats if f else integers) for f in self.floating])

    def aux(self, passed: Sequence[Array]) -> tuple[Any, ...]:
        """`(aux,)`, or `()` without `has_aux`."""
        arrays = iter(passed[self.floating.count(False) :])
        values = [value for _, value in leaves("aux", self._aux)]
        values = [next(arrays) if self.library.holds_arrays(value) else value for value in values]
        return (rebuild(self._aux, values),) if self.has_aux else ()

    def seed(self, name: str, value: Any, x: Array) -> Array:
        """A tangent or cotangent for `x`, checked and cast."""
        if value is None:
            return self.library.zeros_like(x)
        b = self.common.backend
        own, given = backend_of(name, underlying(name, value))
        if own.dtype(given).startswith("complex") and not b.dtype(x).startswith("complex"):
            raise TypeError(
                f"{name} has dtype {own.dtype(given)}, but goes with an array of {b.dtype(x)}, "
                "so its imaginary part would be lost. Pass a real one."
            )
        if not same_shape(own.shape(given), b.shape(x)):
            raise ValueError(
                f"{name} has shape {tuple(given.shape)}, but goes with an array of shape "
                f"{tuple(x.shape)}. Give both the same shape."
            )
        return self.common.convert(name, given, b.dtype(x))
