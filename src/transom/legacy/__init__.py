"""Keeps code written for Keras 2 running on Keras 3: `from transom.legacy import backend as K`.

`backend` is the public module. The others hold its functions, one topic each.
"""

from importlib.util import find_spec

if find_spec("keras") is None:
    raise ModuleNotFoundError(
        "transom.legacy needs Keras 3, which is not installed. "
        'Install it with: pip install "transom[keras]"',
        name="keras",
    )
