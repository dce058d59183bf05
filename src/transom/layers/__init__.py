"""Transom's operations as layers: `layers.keras` and `layers.torch`.

Each of the two imports its own framework alone, on first use.
"""

from importlib import import_module
from types import ModuleType

__all__: list[str] = []  # A star import would need both frameworks.


def __getattr__(name: str) -> ModuleType:
    if name in ("keras", "torch"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
