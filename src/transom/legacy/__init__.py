"""Keeps code written for Keras 2 running on Keras 3: `from transom.legacy import backend as K`.

`backend` is the public module. The others hold its functions, one topic each.
"""

from transom.extras import needs

with needs("keras", __name__):
    import keras  # noqa: F401
