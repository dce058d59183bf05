"""The filters of `scipy.ndimage`, with its arguments, values and kinds of error, on any array.

The modes have SciPy's names, so "reflect" here is Transom's "symmetric", and "mirror" is its
"reflect". As in SciPy, an integer result is truncated after each axis, and wraps around.

Examples:
    >>> from transom.compat import ndimage
    >>> ndimage.median_filter(np.array([1, 9, 2, 3, 8], "uint8"), 3)
    array([1, 2, 3, 3, 8], dtype=uint8)
"""

from transom.compat.ndimage._derivatives import (
    gaussian_gradient_magnitude,
    gaussian_laplace,
    laplace,
    prewitt,
    sobel,
)
from transom.compat.ndimage._linear import (
    convolve,
    convolve1d,
    correlate,
    correlate1d,
    gaussian_filter,
    gaussian_filter1d,
    uniform_filter,
    uniform_filter1d,
)
from transom.compat.ndimage._ranks import (
    maximum_filter,
    maximum_filter1d,
    median_filter,
    minimum_filter,
    minimum_filter1d,
    percentile_filter,
    rank_filter,
)

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "laplace",
    "maximum_filter",
    "maximum_filter1d",
    "median_filter",
    "minimum_filter",
    "minimum_filter1d",
    "percentile_filter",
    "prewitt",
    "rank_filter",
    "sobel",
    "uniform_filter",
    "uniform_filter1d",
]
