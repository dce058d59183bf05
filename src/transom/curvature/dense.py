"""A dense layer, whose layout has no spatial axis, as a convolution over one position."""

from collections.abc import Mapping
from typing import Any

from transom.geometry.arguments import is_sequence, show
from transom.geometry.kernel_layout import KernelLayout
from transom.geometry.layout import expand_layout
from transom.geometry.sizes import Shape, same_shape
from transom.spec.backend import Array, Backend


def pointwise(layout: str, groups: int) -> tuple[Any, ...]:
    """The settings of a window of one element, in the order that the planners take."""
    return 1, layout, None, 1, 1, "valid", "constant", groups


def as_convolution(
    b: Backend, arrays: Mapping[str, Array], settings: tuple[Any, ...]
) -> tuple[list[Array], tuple[Any, ...]]:
    """The arrays and settings of any layer, with a spatial axis if they had none."""
    dense = read_dense({name: b.shape(array) for name, array in arrays.items()}, *settings)
    if dense is None:
        return list(arrays.values()), settings
    return [b.reshape(array, [*b.shape(array), 1]) for array in arrays.values()], dense


def read_dense(
    shapes: Mapping[str, Shape], window: Any, layout: str, kernel_layout: str | None, stride: Any,
    dilation: Any, padding: Any, pad_mode: Any, groups: int,
) -> tuple[Any, ...] | None:  # fmt: skip
    """The settings for arrays that have gained a last axis of size 1; `None` if they need none."""
    (name, shape), *others = shapes.items()
    form = expand_layout(layout, len(shape), name)
    if form.rank:
        return None
    KernelLayout.of(kernel_layout, form)  # Only checked: a patch of one axis has but one order.
    sliding = {"window": (window, 1), "stride": (stride, 1), "dilation": (dilation, 1)}
    sliding["padding"] = padding, padding if padding in ("valid", "same") else 0
    for setting, (value, neutral) in sliding.items():
        if len(value) if is_sequence(value) else value != neutral:
            raise ValueError(
                f"{setting}={show(value)} needs a spatial axis, but layout={show(layout)} leaves "
                f"{name} of shape {show(shape)} with none. For a dense layer pass "
                f"{setting}={neutral}; for a convolution, name its axes, as in 'NHWC'."
            )
    for other, own in others:
        if len(own) != len(shape) or not same_shape(form.split(own)[0], form.split(shape)[0]):
            raise ValueError(
                f"{other} has shape {show(own)} and {name} has {show(shape)}, but in "
                f"layout={show(layout)} only their channels may differ. Pass the input of one "
                "layer and the gradient of its result."
            )
    return pointwise("".join([token for token in form.tokens if token != "*"]) + "W", groups)
