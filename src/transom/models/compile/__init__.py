"""The backend of `torch.compile(model, backend="transom")`.

Read the modules in this order:

- `functions` lists the functions of PyTorch that are known here.
- `partition` cuts the graph that PyTorch has captured into segments of those functions.
- `segment` runs one segment, and makes a plan for each size of its inputs.
- `steps` turns a segment's nodes into steps, and `fusion` merges steps into calls of kernels.
- `plan` runs the steps, and `launches` joins neighbouring kernels into one executable.
- `folding` computes kernels and biases from a model's parameters, and `weights` keeps the results
  for as long as those parameters stay the same.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from transom.backends.torch import team
from transom.geometry.arguments import show
from transom.models.compile.partition import partition
from transom.models.options import Options, allows_winograd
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
    if mode is not None:
        raise ValueError(
            f"mode={show(mode)} is Inductor's, and Transom has no modes. Leave it out."
        )
    given = {**_DEFAULTS, **(options or {})}
    for name in given.keys() - _DEFAULTS:
        raise ValueError(
            f"options has {show(name)}, which Transom does not know. Use 'freeze' or 'algorithm'."
        )
    freeze, algorithm = given["freeze"], given["algorithm"]
    if not isinstance(freeze, bool):
        raise TypeError(f"options has freeze={show(freeze)}. Pass True or False.")
    chosen = Options(engines.current(), allows_winograd(algorithm))
    if chosen.engine == engines.KERNELS or (chosen.engine == engines.AUTO and team.OPENMP):
        partition(module, chosen, freeze)
    return module.forward
