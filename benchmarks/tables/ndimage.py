"""Each function of `compat.ndimage` beside SciPy's own, on a 2048x2048 image."""

from functools import partial
from importlib import import_module

from ..rows import Contest, Runner, compare, normal, pixels

WEIGHTS, TAPS = [abs(w) / abs(w).sum() for w in (normal(5, 5, dtype="f8"), normal(9, dtype="f8"))]
#: For each function, its arguments after the image, and how a row's name says them.
CALLS = {
    **dict.fromkeys(["correlate", "convolve"], ((WEIGHTS,), " 5x5")),
    **dict.fromkeys(["correlate1d", "convolve1d"], ((TAPS,), " 9")),
    **dict.fromkeys(["gaussian_filter", "gaussian_filter1d"], ((2,), ", sigma 2")),
    **{
        f"{name}_filter{form}": ((15,), " 15")
        for name in ("uniform", "minimum", "maximum")
        for form in ("", "1d")
    },
    "median_filter": ((5,), " 5"),
    "rank_filter": ((3, 5), " 5, rank 3"),
    "percentile_filter": ((80, 7), " 7, 80%"),
    **dict.fromkeys(["sobel", "prewitt", "laplace"], ((), "")),
    **dict.fromkeys(["gaussian_laplace", "gaussian_gradient_magnitude"], ((2,), ", sigma 2")),
}


def beside_scipy(function: str, dtype: str) -> Contest:
    x, (arguments, _) = pixels((2048, 2048), dtype), CALLS[function]
    ours, theirs = [
        Runner(partial(getattr(import_module(module), function), x, *arguments))
        for module in ("transom.compat.ndimage", "scipy.ndimage")
    ]
    # Integers may differ by one, and no result is much under half of their range.
    tolerance = 2 / 255 if dtype == "uint8" else 1e-5
    return Contest(ours, {"SciPy": theirs}, tolerance=tolerance)


ROWS = [
    compare(f"ndimage.{function}{said}, {dtype}", 1, beside_scipy, function, dtype)
    for function, (_, said) in CALLS.items()
    for dtype in ("uint8", "float32", "float64")
]
