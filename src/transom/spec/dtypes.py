"""Which dtype a result has. The rules `of_...` also refuse settings that no planner sees."""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, Protocol, TypeAlias

import numpy as np

from transom.geometry.arguments import option, show

HALF = ("float16", "bfloat16")
_NARROW = ("bool", "int8", "uint8", "int16", "uint16")
_INTEGERS = (*_NARROW, "int32", "uint32", "int64", "uint64")
NUMERIC = (*_INTEGERS, *HALF, "float32", "float64", "complex64", "complex128")
#: The dtype of the real and the imaginary part of each complex one.
PARTS = {"complex64": "float32", "complex128": "float64"}
#: Up to these, `float32` and `float64` hold every integer.
WHOLE_32, WHOLE_64 = 2**24, 2**53


Dtypes: TypeAlias = Mapping[str, str]
Settings: TypeAlias = Mapping[str, Any]


class Widths(Protocol):
    """The widest dtypes of a library, which is all that these rules ask of its backend."""

    widest_int: str
    widest_float: str


def of_patches(b: Widths, dtypes: Dtypes, settings: Settings) -> str:
    fill_value(settings.get("pad_value", 0), dtypes["x"])
    return dtypes["x"]


def of_fold(b: Widths, dtypes: Dtypes, settings: Settings) -> str:
    rule = mean_dtype if folds_mean(settings.get("reduce", "sum")) else sum_dtype
    dtype = dtypes["patches"]
    if "weights" in dtypes:
        check_numeric("patches", dtype)
        dtype = product_dtype(b, dtype, "weights", dtypes["weights"])
    return rule(b, "patches", dtype)


def of_products(b: Widths, dtypes: Dtypes, settings: Settings) -> str:
    dtype = dtypes["x"]
    for name in ("kernel", "taps", "grad", "bias"):
        if name in dtypes:
            dtype = product_dtype(b, dtype, name, dtypes[name])
    return converted(b, dtype, settings.get("dtype"))


def of_selection(b: Widths, dtypes: Dtypes, settings: Settings) -> str:
    ordered_dtype(dtypes["x"])
    return dtypes["x"]


def of_mean(b: Widths, dtypes: Dtypes, settings: Settings) -> str:
    quantize, p = settings.get("quantize"), settings.get("p", 1)
    if quantize is not None and not callable(quantize):
        raise TypeError(f"quantize={show(quantize)} is not callable. Pass a function or None.")
    if isinstance(p, bool) or not isinstance(p, int | float | Real):
        raise TypeError(f"p={show(p)} is not a number. Pass a positive one, such as 2.")
    if not float(p) > 0:
        raise ValueError(f"p={show(p)} must be positive. Use 1, 2 or inf, for example.")
    return mean_dtype(b, "x", dtypes["x"])


def of_unpooling(b: Widths, dtypes: Dtypes, settings: Settings) -> str:
    check_numeric("x", dtypes["x"])
    if not is_integer(dtypes["indices"]) or dtypes["indices"] == "bool":
        raise TypeError(
            f"indices has dtype {dtypes['indices']}, not an integer one. "
            "Pass the indices that max_pool returns with return_indices=True."
        )
    return dtypes["x"]


def folds_mean(reduce: Any) -> bool:
    """Read the setting `reduce` of `fold`."""
    return option("reduce", reduce, ("sum", "mean")) == "mean"


def is_integer(dtype: str) -> bool:
    return dtype in _INTEGERS


def is_floating(dtype: str) -> bool:
    """Real or complex."""
    return dtype.startswith(("float", "bfloat", "complex"))


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value."""
    bits = 1 if dtype == "bool" else int(dtype.split("int")[1])
    least = -(2 ** (bits - 1)) if dtype.startswith("int") else 0
    return least, least + 2**bits - 1


def dtype_name(dtype: Any) -> str | None:
    """Read the argument `dtype`, which may be spelled as in any library."""
    if dtype is None or (type(dtype) is str and dtype in NUMERIC):
        return dtype
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
    name = name.rpartition(".")[2]
    if name not in NUMERIC:
        with suppress(TypeError, ValueError, SyntaxError):
            name = np.dtype(dtype).name
    if name not in NUMERIC:
        raise TypeError(f"dtype={show(dtype)} is not known. Use one of {', '.join(NUMERIC)}.")
    return name


def converted(b: Widths, natural: str, dtype: Any) -> str:
    """The dtype of a result of `natural` under the argument `dtype`, or the library's nearest."""
    name = dtype_name(dtype)
    if name is None:
        return natural
    if natural.startswith("complex") and not name.startswith("complex"):
        raise TypeError(
            f"dtype={name!r} is real, but the result is {natural} and would lose its imaginary "
            "part. Pass a complex dtype, or take the result's real part or magnitude."
        )
    if b.widest_int == "int32":
        name = name.replace("int64", "int32")
    if b.widest_float == "float32":
        name = {"float64": "float32", "complex128": "complex64"}.get(name, name)
    return name


def check_numeric(name: str, dtype: str) -> None:
    if not (is_integer(dtype) or is_floating(dtype)):
        raise TypeError(
            f"{name} has dtype {dtype}, which has no arithmetic. Convert it to a numeric dtype."
        )


def sum_dtype(b: Widths, name: str, dtype: str) -> str:
    check_numeric(name, dtype)
    return b.widest_int if dtype in _INTEGERS else dtype


def mean_dtype(b: Widths, name: str, dtype: str) -> str:
    check_numeric(name, dtype)
    if dtype in _INTEGERS:
        return "float32" if dtype in _NARROW else b.widest_float
    return dtype


def product_dtype(b: Widths, dtype: str, name: str, other: str) -> str:
    """The dtype of sums of products of `x`, of `dtype`, with the argument `name`, of `other`."""
    if dtype == other == "float32":
        return dtype
    check_numeric("x", dtype)
    if dtype in _INTEGERS:
        return sum_dtype(b, name, other)
    check_numeric(name, other)
    if other.startswith("complex") and not dtype.startswith("complex"):
        return "complex128" if dtype == "float64" else "complex64"
    return dtype


def ordered_dtype(dtype: str, lacking: str = "maximum") -> str:
    """The dtype in which to compare."""
    check_numeric("x", dtype)
    if dtype.startswith("complex"):
        raise TypeError(
            f"x has dtype {dtype}, and complex numbers have no {lacking}. Pool abs(x) or x.real."
        )
    return "uint8" if dtype == "bool" else dtype


def fill_value(value: Any, dtype: str) -> Any:
    """Check `pad_value`, which must not change on its way into an array of `dtype`."""
    if type(value) is int and value == 0:
        return False if dtype == "bool" else value
    if not (is_integer(dtype) or is_floating(dtype)):
        return value  # Dates, strings and records are NumPy's alone, and it converts the value.
    if isinstance(value, (np.generic, np.ndarray)) and value.ndim == 0:
        value = value if getattr(value, "mask", False) else value.item()
    if not isinstance(value, int | float | complex):
        raise TypeError(f"pad_value={show(value)} is not a number. Pass a single number.")
    if isinstance(value, complex):
        fits = dtype.startswith("complex")
    elif dtype in _INTEGERS:
        least, most = integer_range(dtype)
        fits = least <= value <= most and value == int(value)
        if fits:
            return bool(value) if dtype == "bool" else int(value)
    else:
        fits = isinstance(value, float) or abs(value) < 2**1023
    if not fits:
        raise ValueError(
            f"pad_value={show(value)} cannot be held by x, whose dtype is {dtype}. "
            "Choose a value of that dtype, or convert x."
        )
    return value if isinstance(value, complex) else float(value)
