"""Random numbers that are the same in every library and every release."""

import math
import operator
import random
import sys
import warnings
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from transom.backends import backend_of, numpy_backend
from transom.conventions.settings import constant
from transom.geometry.arguments import Ints, integer, is_sequence, option, show
from transom.kernels.cpu.runtime.memory import check_fits
from transom.ops.wrappers import wrappable

__all__ = ["uniform"]


class _Format(NamedTuple):
    """A floating-point format. NumPy has no bfloat16, so rounding is done here, in float64."""

    #: Bits of the significand, the leading one included.
    bits: int
    #: Finite values lie below `2 ** limit`.
    limit: int
    #: A NumPy dtype that holds every value exactly.
    carrier: str

    def round(self, x: Any, method: np.ufunc = np.rint) -> Any:
        exponent = np.maximum(np.frexp(x)[1], 3 - self.limit) - self.bits
        return np.ldexp(method(np.ldexp(x, -exponent)), exponent)


_FORMATS = {
    "float16": _Format(11, 16, "float16"),
    "bfloat16": _Format(8, 128, "float32"),
    "float32": _Format(24, 128, "float32"),
    "float64": _Format(53, 1024, "float64"),
}
_BLOCK = 2**16  # Values drawn at a time, so that the temporaries stay in the cache.


@wrappable
def uniform(
    shape: Ints,
    minval: float = 0.0,
    maxval: float = 1.0,
    *,
    seed: Any = None,
    dtype: Any = "float32",
    like: Any = None,
) -> Any:
    """Draw uniformly from `[minval, maxval)`. A seed gives the same values in every library.

    They are drawn on the host, so under tracing they are a constant. Value `i`, in row-major order,
    is `minval + (maxval - minval) * (raw[i] >> 11) / 2**53`, with `raw` from
    `numpy.random.PCG64(seed).random_raw`, rounded to the nearest value of `dtype` in the range.

    Args:
        shape: An integer or several, all known.
        minval: The least possible value.
        maxval: A bound that is never returned, not even as it rounds to `dtype`.
        seed: An integer, 0 or more; a pair of them; or a Keras `SeedGenerator`, which gives its
            next pair. `None` takes a new seed from Python's `random`.
        dtype: "float16", "bfloat16", "float32" or "float64", or a library's own object for one.
            `None` is "float32", or `floatx` in a program that uses Keras.
        like: An array whose library and device the result gets; NumPy's by default.

    Examples:
        >>> tr.random.uniform(3, -1, 1, seed=0)
        array([ 0.27392337, -0.46042657, -0.918053  ], dtype=float32)
    """
    b, like = (numpy_backend(), None) if like is None else backend_of("like", like)
    entries = shape if is_sequence(shape) else (shape,)
    sizes = [integer("shape", entries[i], 0, shape) for i in range(len(entries))]
    name = _dtype_name(dtype)
    if name == "float64" and b.widest_float != name:
        raise ValueError(
            f"dtype='float64' is not available in {b.name} as it is set up. "
            "Enable 64-bit types there, or use dtype='float32'."
        )
    low, high = _number("minval", minval), _number("maxval", maxval)
    if seed is None and not b.eager:
        warnings.warn(
            "seed=None draws once while the function is traced, so every run of it gets the same "
            "values. Pass a seed to accept that, or use the library's own random functions.",
            stacklevel=3,
        )
    # `operator.index` makes torch.compile fix a size that it would have left open.
    values = _draw(tuple([operator.index(size) for size in sizes]), low, high, _seed(seed), name)
    return b.finish(b.beside(b.cast(b.from_numpy(values), name), like))


def _draw(
    shape: tuple[int, ...], low: float, high: float, seed: tuple[int, ...], dtype: str
) -> np.ndarray:
    form = _FORMATS[dtype]
    least, most = _range(low, high, dtype)
    check_fits(shape, np.dtype(form.carrier).itemsize, "The result of shape {}", "Check shape.")
    generator, values = np.random.PCG64(seed), np.empty(math.prod(shape), form.carrier)
    for start in range(0, values.size, _BLOCK):
        block = values[start : start + _BLOCK]
        unit = (generator.random_raw(block.size) >> 11) * 2.0**-53
        if math.isfinite(high - low):
            exact = low + (high - low) * unit
        else:
            exact = low * (1 - unit) + high * unit
        exact = exact.clip(least, most)
        block[:] = exact if form.carrier == dtype else form.round(exact)
    return values.reshape(shape)


# What `torch.compiler.assume_constant_result` sets, without the import: run it, don't trace it.
_draw._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _range(low: float, high: float, dtype: str) -> tuple[float, float]:
    """The least and the greatest value of `dtype` that may be drawn."""
    form = _FORMATS[dtype]
    largest = math.ldexp(1 - 2.0**-form.bits, form.limit)
    for name, value in ("minval", low), ("maxval", high):
        if not abs(value) <= largest:
            raise ValueError(
                f"{name}={value!r} is not a finite value of dtype={dtype!r}, whose largest is "
                f"{largest:.6g}. Narrow the range, or use a wider dtype."
            )
    if low >= high:
        raise ValueError(f"minval={low!r} is not below maxval={high!r}. Pass a larger maxval.")
    least = form.round(low, np.ceil)
    most = form.round(np.nextafter(form.round(high), -np.inf), np.floor)
    if least > most:
        raise ValueError(
            f"dtype={dtype!r} has no value from minval={low!r} to below maxval={high!r}. "
            "Widen the range, or use a wider dtype."
        )
    return least, most


def _dtype_name(dtype: Any) -> str:
    if dtype is None:
        dtype = sys.modules["keras"].config.floatx() if "keras" in sys.modules else "float32"
    elif isinstance(dtype, type):
        dtype = "float64" if dtype is float else dtype.__name__
    elif hasattr(dtype, "get_type_name"):  # OpenVINO's: "f32", "bf16".
        dtype = dtype.get_type_name().replace("f", "float")
    elif not isinstance(dtype, str):
        dtype = dtype.name if hasattr(dtype, "name") else str(dtype).rpartition(".")[2]
    return option("dtype", dtype, tuple(_FORMATS))


def _number(name: str, value: Any) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, (int, float, Real)):
        raise TypeError(
            f"{name}={show(value)} is not a real number. Pass a single one; for bounds that "
            "are arrays, draw from [0, 1) and scale the result."
        )
    return float.fromhex(float(value).hex())  # Exact, and makes torch.compile fix the value.


def _seed(seed: Any) -> tuple[int, ...]:
    """The one or two integers that start the generator."""
    if seed is None:
        return (random.getrandbits(128),)
    if not isinstance(seed, int):
        seed = _seed_values(seed)
    words = seed if isinstance(seed, tuple) and len(seed) == 2 else (seed,)
    if any(isinstance(word, bool) or not isinstance(word, int) for word in words):
        raise TypeError(
            f"seed={show(seed)} is not an integer, a pair of them, a SeedGenerator or None. "
            "Pass one, such as seed=0."
        )
    if min(words) < 0:
        raise ValueError(f"seed={show(seed)} is negative. Use 0 or more.")
    return tuple([operator.index(word) for word in words])


def _seed_values(seed: Any) -> Any:
    """Python's numbers for a seed that is held in arrays, or in a generator of Keras."""
    if "keras" in sys.modules and isinstance(seed, sys.modules["keras"].random.SeedGenerator):
        seed = seed.next()
    try:
        return constant("seed", seed)
    except TypeError:
        raise TypeError(
            "seed is being traced, but the values are drawn on the host, before the function "
            "runs. Pass integers, or use the library's own random functions."
        ) from None
