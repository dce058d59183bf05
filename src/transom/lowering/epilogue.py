"""The epilogue as steps of its own, after an implementation that cannot fuse it."""

from transom.spec.backend import Array, Backend
from transom.spec.epilogue import Activation


def apply(b: Backend, y: Array, residual: Array, activation: Activation | None) -> Array:
    """`activation(y + residual)`, without either that is `None`."""
    y = y if residual is None else y + residual
    if activation is None:
        return y
    if activation.name not in b.tuning.activations:
        raise NotImplementedError(f"activation={activation.name!r} is not implemented on {b.name}.")
    return b.tuning.activations[activation.name](y, *activation.parameters)
