"""Taking gradients, and stopping them."""

from typing import Any

import keras
from keras import ops, tree

from transom.backends.foreign import unconverted
from transom.legacy import scopes
from transom.legacy.arguments import tensor
from transom.legacy.native import native
from transom.legacy.native.base import VJP_REMEDY, Tensor
from transom.legacy.symbolic import holds, node


@unconverted
def gradients(loss: Tensor, variables: Any) -> list[Tensor | None]:
    """A list with the gradient of the sum of `loss` for each of `variables`, or None.

    It needs a record of how `loss` was computed: a TensorFlow graph, or PyTorch's autograd.
    """
    if holds(keras.KerasTensor, (loss, variables)):
        raise NotImplementedError(
            f"K.gradients cannot work on the symbolic tensors of a functional model. {VJP_REMEDY}"
        )
    with scopes.full_precision():  # A variable that is cast would be a new tensor, off the record.
        losses, sources = (
            [x.value if isinstance(x, keras.Variable) else x for x in tree.flatten(nest)]
            for nest in (loss, variables)
        )
    return native.gradients(losses, sources)


@node
def stop_gradient(variables: Any) -> Any:
    """A tensor, or a list of them, with the same values and no gradient."""
    if isinstance(variables, (list, tuple)):
        return [stop_gradient(x) for x in variables]
    return ops.stop_gradient(tensor(variables))
