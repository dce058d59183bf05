"""The backend of `torch.compile(model, backend="transom")`.

`partition` cuts the graph that PyTorch has captured into segments of the `functions` that are known
here. A `segment` keeps a plan for each size of its inputs: it reads its nodes as `steps`, `fusion`
merges those, and the `plan` joins neighbouring kernels into `launches`. What is computed from a
model's parameters is in `folding`, and `weights` keeps that for as long as they stay the same.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from transom.backends.torch import team
from transom.geometry.arguments import option, show
from transom.models.compile.partition import partition
from transom.models.compile.segment import Settings
from transom.spec import engines

__all__: list[str] = []

_DEFAULTS = {"freeze": True, "algorithm": "auto"}


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The function that PyTorch calls in place of a graph."""
    settings = _settings(options or {}, mode)
    if settings.engine == engines.KERNELS or (settings.engine == engines.AUTO and team.OPENMP):
        partition(module, settings)
    return module.forward


def _settings(options: Mapping[str, Any], mode: str | None) -> Settings:
    if mode is not None:
        raise ValueError(
            f"mode={show(mode)} is Inductor's, and Transom has no modes. Leave it out."
        )
    for name in options.keys() - _DEFAULTS:
        raise ValueError(
            f"options has {show(name)}, which Transom does not know. Use 'freeze' or 'algorithm'."
        )
    freeze, algorithm = {**_DEFAULTS, **options}.values()
    if not isinstance(freeze, bool):
        raise TypeError(f"options has freeze={show(freeze)}. Pass True or False.")
    winograd = option("algorithm", algorithm, ("auto", "direct")) == "auto"
    return Settings(freeze, winograd, engines.current())
