"""Keeps code written for Keras 2 running on Keras 3: `from transom.legacy import backend as K`.

`backend` is the public module, and most others hold its functions, one topic each. Under them:

- `arguments` converts what they are given, and `native` has what differs between libraries.
- `symbolic` makes a call on symbolic tensors a node of the model, and `size_arithmetic` keeps
  computed shapes usable as shapes.
- `graph` runs such nodes for `K.function` and `K.gradients`, and `recipes` recomputes there the
  tensors that came from variables.
- `scopes` reads Keras's state, and `hooks` changes a few methods of its classes.
"""

from transom.extras import needs

with needs("keras", __name__):
    import keras  # noqa: F401
