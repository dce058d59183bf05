"""The registry of tables.

A table is a module here with a list `ROWS` of `Comparison` and `Cost` rows, and a line below.
Importing it must be cheap: frameworks are imported by the functions that prepare its rows.
"""

from dataclasses import dataclass
from importlib import import_module

from ..rows import Comparison, Cost


@dataclass(frozen=True)
class Table:
    module: str
    title: str
    opt_in: bool = False  # Runs only when `--tables` names it.

    def rows(self) -> dict[str, Comparison | Cost]:
        return {row.name: row for row in import_module(f"{__name__}.{self.module}").ROWS}


TABLES = {
    "pytorch-models": Table("torch_models", "Whole PyTorch models"),
    "numpy": Table("numpy_arrays", "NumPy arrays"),
    "shapes": Table("shapes", "Other shapes, layouts and operations"),
    "census": Table("layers", "Layers as networks have them"),
    "cliffs": Table("cliffs", "Cliffs"),
    "filters": Table("filters", "Filters"),
    "ndimage": Table("ndimage", "SciPy's filters"),
    "pytorch": Table("in_pytorch", "Inside PyTorch"),
    "jax": Table("in_jax", "Inside JAX"),
    "jax-models": Table("jax_models", "Whole models in JAX"),
    "tensorflow": Table("in_tensorflow", "Inside TensorFlow"),
    "onnx": Table("onnx_evaluator", "ONNX's reference evaluator"),
    "curvature": Table("curvature", "Curvature"),
    "large": Table("large_data", "Dask arrays"),
    "tiles": Table("tiles", "Tiles and patches"),
    "costs": Table("costs", "Costs"),
    "gpu": Table("gpu", "GPUs", opt_in=True),
    "huge": Table("huge", "Arrays of more than 2**31 elements", opt_in=True),
}
