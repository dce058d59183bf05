"""The epilogue as steps of its own, after an implementation that cannot fuse it."""

from transom.lowering.conversion import convert
from transom.spec.backend import Array, Backend
from transom.spec.call import Call
from transom.spec.epilogue import Activation


def apply(b: Backend, y: Array, residual: Array, activation: Activation | None) -> Array:
    """`activation(y + residual)`, without either that is `None`."""
    y = y if residual is None else y + residual
    if activation is None:
        return y
    if activation.name not in b.tuning.activations:
        raise NotImplementedError(f"activation={activation.name!r} is not implemented on {b.name}.")
    return b.tuning.activations[activation.name](y, *activation.parameters)


def finish(b: Backend, call: Call, sums: Array, residual: Array = None) -> Array:
    """A call's result from its sums: after any epilogue, and in any dtype that it asks for."""
    if call.working is not None and residual is not None:
        residual = b.cast(residual, call.working)
    y = apply(b, sums, residual, None if call.epilogue is None else call.epilogue.activation)
    return y if call.result_dtype is None else convert(b, y, call.result_dtype)
