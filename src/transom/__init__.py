"""Sliding windows at any rank: patches, convolution and pooling, with one meaning everywhere."""

from importlib import import_module
from typing import TYPE_CHECKING

from transom import _wrappers, geometry  # noqa: F401
from transom.kernels.threads import get_num_threads, set_num_threads
from transom.models import accelerate
from transom.ops.convolution import conv, conv_kernel_grad, conv_separable, conv_transpose
from transom.ops.engine import engine
from transom.ops.patches import fold, patches
from transom.ops.pooling import (
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    lp_pool,
    max_pool,
    max_unpool,
)
from transom.ops.prepared import prepare
from transom.ops.reduce import reduce

if TYPE_CHECKING:
    from transom import compat, curvature, layers, random, transforms
    from transom.porting import explain, translate
    from transom.tiling import tiled
else:

    def __getattr__(name):
        """Import a submodule on its first use."""
        if name in ("explain", "translate"):
            return getattr(import_module(f"{__name__}.porting"), name)
        if name == "tiled":
            return import_module(f"{__name__}.tiling").tiled
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]


__version__ = "0.1.0"

__all__ = [
    "accelerate",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "compat",
    "conv",
    "conv_kernel_grad",
    "conv_separable",
    "conv_transpose",
    "curvature",
    "engine",
    "explain",
    "fold",
    "geometry",
    "get_num_threads",
    "layers",
    "lp_pool",
    "max_pool",
    "max_unpool",
    "patches",
    "prepare",
    "random",
    "reduce",
    "set_num_threads",
    "tiled",
    "transforms",
    "translate",
]
