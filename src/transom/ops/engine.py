"""Choosing between Transom's kernels and the libraries' own operations."""

from transom.backends import is_dynamo_tracing
from transom.geometry.arguments import option
from transom.spec import engines


class engine:
    """A context manager that says whether the calls inside it run on Transom's kernels.

    It holds for the thread or task that enters it, under a compiler at the time of tracing, and for
    Dask when the graph is built. A backward pass follows its forward, and an explicit `algorithm`
    outranks it. `TRANSOM_ENGINE`, as Transom is imported, sets the default.

    Args:
        name: "auto", for whatever is fastest. "native", for the library's own operations and the
            portable lowerings alone, so that nothing is compiled. "kernels", for Transom's wherever
            they can serve, however small the call.

    Examples:
        >>> with tr.engine("native"):
        ...     tr.explain("max_pool", (8,), 2, layout="W").algorithm
        "the separable lowering, because the engine is 'native'"
    """

    def __init__(self, name: str) -> None:
        self._name = option("engine", name, engines.ENGINES)

    def __enter__(self) -> None:
        if is_dynamo_tracing():
            engines.traced.append(self._name)
        else:
            engines.entered.set((*engines.entered.get(), self._name))

    def __exit__(self, *_: object) -> None:
        if is_dynamo_tracing():
            engines.traced.pop()
        else:
            engines.entered.set(engines.entered.get()[:-1])

    def __repr__(self) -> str:
        return f"engine({self._name!r})"
