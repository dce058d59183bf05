"""What the layers of both frameworks share: their arguments, checked and kept as attributes.

These classes go before a framework's own base class, which gets any further keyword arguments.
Each has its layer's name, because Python's errors for a wrong argument quote the class's name.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from transom.backends import backend_of, numpy_backend
from transom.geometry.arguments import Ints, integer, integers, is_sequence, plain, show
from transom.geometry.arrangement import Arrangement
from transom.geometry.kernel_layout import KernelLayout
from transom.geometry.layout import Layout, axis_tokens, layout_tokens
from transom.geometry.padding import Padding, PadMode
from transom.geometry.shapes import output_shape
from transom.geometry.sizes import Shape
from transom.ops.wrappers import underlying
from transom.spec.operations import OPERATIONS, ArraySpec, infer
from transom.spec.plan_convolutions import check_groups, kernel_arrangement

_PER_AXIS = ("window", "output_size", "stride", "dilation", "padding", "pad_mode")


class LayerSettings:
    """Holds the arguments of the operation `op`, other than its arrays."""

    op: ClassVar[str]
    #: The attribute for each setting whose own name the framework has taken.
    _renamed: ClassVar[Mapping[str, str]] = {}
    layout: str

    def _keep(self, **settings: Any) -> None:
        self._check(settings)
        self._setting_names = tuple(settings)
        for name, value in settings.items():
            setattr(self, self._renamed.get(name, name), plain(value))

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, self._renamed.get(name, name)) for name in self._setting_names}

    def _check(self, settings: dict[str, Any]) -> None:
        """Refuse now, where the mistake was made, whatever no input could make right."""
        arrays = {"x": (_open_shape(settings), "float32")}
        infer(numpy_backend(), OPERATIONS[self.op], arrays, settings)


def spatial_rank(settings: Mapping[str, Any]) -> int | None:
    """The number of spatial axes, if the settings tell it."""
    for tokens in (
        layout_tokens(settings["layout"]),
        axis_tokens("kernel_layout", settings.get("kernel_layout") or "*", "HWIO"),
    ):
        if "*" not in tokens:
            return len([token for token in tokens if token not in ("N", "C", "I", "O", "...")])
    lengths = [len(settings[name]) for name in _PER_AXIS if is_sequence(settings.get(name))]
    return lengths[0] if lengths else None


def _open_shape(settings: Mapping[str, Any], rank: int = 1) -> Shape:
    """The shape of an image of which nothing is known but that it fits the settings."""
    tokens = layout_tokens(settings["layout"])
    named = len([token for token in tokens if token not in ("...", "*")])
    return (None,) * (named + ((spatial_rank(settings) or rank or 1) if "*" in tokens else 0))


def _without(settings: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}


class Patches(LayerSettings):
    op = "patches"

    def __init__(
        self,
        window: Ints,
        *,
        layout: str,
        stride: Ints = 1,
        dilation: Ints = 1,
        padding: Padding = "valid",
        pad_mode: PadMode = "constant",
        pad_value: object = 0,
        patch_layout: str | None = None,
        cover: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep(
            window=window,
            layout=layout,
            stride=stride,
            dilation=dilation,
            padding=padding,
            pad_mode=pad_mode,
            pad_value=pad_value,
            patch_layout=patch_layout,
            cover=cover,
        )

    def _check(self, settings: dict[str, Any]) -> None:
        # Only the input's dtype tells whether `pad_value` is right.
        super()._check(_without(settings, "pad_value"))


class Fold(LayerSettings):
    op = "fold"

    def __init__(
        self,
        window: Ints,
        *,
        layout: str,
        output_size: Ints,
        stride: Ints = 1,
        dilation: Ints = 1,
        padding: Padding = "valid",
        pad_mode: PadMode = "constant",
        patch_layout: str | None = None,
        reduce: str = "sum",
        cover: str | None = None,
        weights: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep(
            window=window,
            layout=layout,
            output_size=output_size,
            stride=stride,
            dilation=dilation,
            padding=padding,
            pad_mode=pad_mode,
            patch_layout=patch_layout,
            reduce=reduce,
            cover=cover,
        )
        if weights is not None:
            b, array = backend_of("weights", underlying("weights", weights))
            self._check(self._settings(), weights=(b.shape(array), b.dtype(array)))
        self._keep_weights(weights)

    def _keep_weights(self, weights: Any) -> None:
        """Hold the array, or `None`, in the framework's own way."""
        raise NotImplementedError

    def _check(self, settings: dict[str, Any], **weights: ArraySpec) -> None:
        # Where the layout leaves the number of spatial axes open, the weights tell it.
        rank = len(weights["weights"][0]) if weights else 1
        cutting = _without(settings, "output_size", "reduce")
        shape = output_shape("patches", _open_shape(settings, rank), **cutting)
        arrays = {"patches": (shape, "float32"), **weights}
        infer(numpy_backend(), OPERATIONS[self.op], arrays, settings)


class MaxPool(LayerSettings):
    op = "max_pool"

    def __init__(
        self,
        window: Ints,
        *,
        layout: str,
        stride: Ints | None = None,
        dilation: Ints = 1,
        padding: Padding = "valid",
        ceil: bool = False,
        return_indices: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep(
            window=window,
            layout=layout,
            stride=stride,
            dilation=dilation,
            padding=padding,
            ceil=ceil,
            return_indices=return_indices,
        )


class AvgPool(LayerSettings):
    op = "avg_pool"

    def __init__(
        self,
        window: Ints,
        *,
        layout: str,
        stride: Ints | None = None,
        dilation: Ints = 1,
        padding: Padding = "valid",
        ceil: bool = False,
        count_padding: bool = False,
        quantize: Callable[[Any], Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep(
            window=window,
            layout=layout,
            stride=stride,
            dilation=dilation,
            padding=padding,
            ceil=ceil,
            count_padding=count_padding,
            quantize=quantize,
        )


class AdaptiveAvgPool(LayerSettings):
    op = "adaptive_avg_pool"

    def __init__(self, output_size: Ints, *, layout: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._keep(output_size=output_size, layout=layout)


class AdaptiveMaxPool(LayerSettings):
    op = "adaptive_max_pool"

    def __init__(
        self, output_size: Ints, *, layout: str, return_indices: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._keep(output_size=output_size, layout=layout, return_indices=return_indices)


class Convolution(LayerSettings):
    """The settings of `conv` or `conv_transpose`, and the window, which shapes the kernel."""

    #: The framework's own kernel layout, which is the default whatever the `layout`.
    _usual_kernel_layout: ClassVar[str]
    window: Ints
    kernel_layout: str | None
    groups: int

    def _arguments(self) -> dict[str, Any]:
        """What the operation takes beside its arrays."""
        return self._for_operation(self._settings())

    def _for_operation(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        arguments = _without(settings, "window")
        if arguments["kernel_layout"] is None:
            arguments["kernel_layout"] = self._usual_kernel_layout
        return arguments

    def _check(self, settings: dict[str, Any]) -> None:
        form = Layout.of(settings["layout"], len(_open_shape(settings)))
        integer("groups", settings["groups"])
        window = integers("window", settings["window"], form.rank)
        # One channel stands for any number, so `groups` waits until those are known.
        arguments = self._for_operation(settings | {"groups": 1})
        kernel = self._kernel_form(arguments["kernel_layout"], form).arrangement(None, window, 1, 1)
        image = form.arrangement([None] * len(form.batch), [None] * form.rank, 1)
        output_shape(self.op, image.shape, kernel.shape, **arguments)

    def _kernel_form(self, kernel_layout: str, form: Layout) -> KernelLayout:
        kernel_form = KernelLayout.of(kernel_layout, form, OPERATIONS[self.op].transposed)
        if kernel_form.batch:
            raise ValueError(
                f"kernel_layout={show(kernel_layout)} is a batch of kernels, but a layer holds "
                f"one. Drop the leading {kernel_form.batch!r}, or call transom.{self.op} itself."
            )
        return kernel_form

    def _arrange_kernel(self, inputs: int, outputs: int, ndim: int | None = None) -> Arrangement:
        """How the kernel relates to the canonical one, for an input of `ndim` axes."""
        form = Layout.of(self.layout, ndim or len(_open_shape(self._settings())))
        if not form.channel and (inputs, outputs) != (1, 1):
            raise ValueError(
                f"layout={show(self.layout)} has no C axis, so the layer cannot take {inputs} "
                f"channels to {outputs}. Add a C to the layout, or use one channel."
            )
        check_groups(self.groups, inputs, "input channels")
        check_groups(self.groups, outputs, "output channels")
        source, target = (outputs, inputs) if OPERATIONS[self.op].transposed else (inputs, outputs)
        kernel_form = self._kernel_form(self._arguments()["kernel_layout"], form)
        window = integers("window", self.window, form.rank)
        return kernel_arrangement(kernel_form, None, window, source // self.groups, target)
