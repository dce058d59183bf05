"""An array for Dask's query planner, which may rewrite the inputs before it asks for the tasks."""

from functools import cached_property
from typing import Any, ClassVar

from dask.array._array_expr._expr import ArrayExpr
from dask.base import tokenize


class Planned(ArrayExpr):
    """The chunks that `tasks(name, inputs)` makes. The inputs follow the named operands."""

    _parameters: ClassVar = ["label", "token", "tasks", "meta", "chunks"]

    @cached_property
    def _name(self) -> str:
        return f"{self.operand('label')}-{self.deterministic_token}"

    @property
    def _meta(self) -> Any:
        return self.operand("meta")

    def __dask_tokenize__(self) -> str:
        return tokenize(self.operand("token"), self._inputs())

    def _inputs(self) -> list[str]:
        return [source._name for source in self.dependencies()]

    def _layer(self) -> dict[Any, Any]:
        return self.operand("tasks")(self._name, self._inputs())
