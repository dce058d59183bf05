"""Window geometry in integers alone: shapes and padding, without arrays."""

from transom.geometry.axis import Axis, Bins
from transom.geometry.shapes import output_shape, starts
from transom.geometry.window import Window

__all__ = ["Axis", "Bins", "Window", "output_shape", "starts"]
