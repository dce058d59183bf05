"""Curvature of convolutions without the patch matrix: K-FAC factors and per-example gradients.

`factors`, `gradients`, `running` and `inverse` hold the public functions. The rest serves them:
`plans`, `dense` and `checks` read their arguments; `lags`, `sums` and `stretches` are the
algorithms; `pieces` and `accumulator` keep their memory within a `budget`. `curvature.torch` and
`curvature.opacus` apply them to whole PyTorch models, and import their libraries on first use.
"""

from importlib import import_module
from types import ModuleType

from transom.curvature.factors import input_factor, output_factor
from transom.curvature.gradients import diagonal_factor, per_example_norms
from transom.curvature.inverse import Decomposition, decompose, precondition
from transom.curvature.running import RunningFactor

__all__ = [
    "Decomposition",
    "RunningFactor",
    "decompose",
    "diagonal_factor",
    "input_factor",
    "output_factor",
    "per_example_norms",
    "precondition",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("opacus", "torch"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
