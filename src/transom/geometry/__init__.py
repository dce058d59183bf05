"""Window geometry in integers alone: shapes, padding and layouts, without arrays."""

from transom.geometry.axis import Axis, Bins
from transom.geometry.layout import Layout
from transom.geometry.shapes import output_shape
from transom.geometry.window import Window

__all__ = ["Axis", "Bins", "Layout", "Window", "output_shape"]
