"""Other libraries' functions, with their names, defaults and results, on any supported array.

None of them imports the library that it follows.

Examples:
    >>> from transom.compat import torch as F
    >>> F.max_pool1d(np.array([[1.0, 5, 2, 4, 9]]), 2, ceil_mode=True)
    array([[5., 4., 9.]])
"""

from transom.backends.foreign import unconverted as _unconverted
from transom.compat import jax, keras, ndimage, onnx, tensorflow, tfp, torch

__all__ = ["jax", "keras", "ndimage", "onnx", "tensorflow", "tfp", "torch"]

# TensorFlow's AutoGraph is to leave every public function alone.
for _module in (jax, keras, ndimage, onnx, tensorflow, tfp, torch):
    for _name in vars(_module).keys() & _module.__all__:
        _unconverted(getattr(_module, _name))
