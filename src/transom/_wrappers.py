"""Registers the wrappers, which lie above the operations and so cannot be imported by them."""

from types import ModuleType

from transom.backends.foreign import is_dask, is_fx_proxy, is_keras
from transom.ops.wrappers import register


# Import statements, because torch.compile cannot trace importlib.
def _keras() -> ModuleType:
    import transom.keras as keras

    return keras


def _dask() -> ModuleType:
    import transom.lazy as lazy

    return lazy


def _fx() -> ModuleType:
    import transom.layers._fx as fx

    return fx


register(is_fx_proxy, _fx)
register(is_keras, _keras)
register(is_dask, _dask)
