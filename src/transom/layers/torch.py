"""PyTorch modules for Transom's operations, at any rank and in any layout.

Each takes the arguments of its operation, without the arrays, and keeps them as attributes. Pickles
hold these classes' names and attributes, so neither may change.

Examples:
    >>> from transom.layers.torch import Conv
    >>> Conv(3, 8, 5, layout="NCHW", stride=2, padding="same")
    Conv(3, 8, 5, layout='NCHW', stride=2, padding='same')
"""

import inspect
import math
from typing import Any

from transom.extras import needs

with needs("torch", __name__):
    import torch
    from torch import Tensor

from transom.backends import backend_of, transfer
from transom.geometry.arguments import Ints, flag, integer, show
from transom.geometry.padding import Padding, PadMode
from transom.layers import _settings
from transom.ops.canonical import from_canonical
from transom.ops.convolution import conv, conv_transpose
from transom.ops.patches import fold, patches
from transom.ops.pooling import adaptive_avg_pool, adaptive_max_pool, avg_pool, max_pool
from transom.ops.wrappers import FUNCTIONS

__all__ = [
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AvgPool",
    "Conv",
    "ConvTranspose",
    "Fold",
    "MaxPool",
    "Patches",
]


class _Module(_settings.LayerSettings, torch.nn.Module):
    """Each subclass has its own `forward`, as torch.compile limits the compilations of each."""

    def extra_repr(self) -> str:
        """The constructor's arguments, without those at their defaults."""
        first, *_ = settings = self._settings()
        parameters = inspect.signature(FUNCTIONS[self.op]).parameters
        shown = [repr(settings.pop(first))]
        for name, value in settings.items():
            if value != parameters[name].default and not isinstance(value, torch.nn.Module):
                shown.append(f"{name}={getattr(value, '__name__', None) or repr(value)}")
        return ", ".join(shown)


class Patches(_settings.Patches, _Module):
    """`transom.patches` as a module: copies every window of its input."""

    def forward(self, x: Tensor) -> Tensor:
        return patches(x, **self._settings())


class Fold(_settings.Fold, _Module):
    """`transom.fold` as a module: adds patches back where they were cut from.

    `weights` are learnt if they are a `Parameter`. Otherwise a copy becomes a buffer, which is
    left out of the `state_dict`, as the other settings are.
    """

    def _keep_weights(self, weights: Any) -> None:
        if isinstance(weights, torch.nn.Parameter):
            self.weights = weights
            return
        if weights is not None:
            b, _ = backend_of("weights", torch.empty(0))
            weights = b.constant(transfer(b, "weights", weights))
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, patches: Tensor) -> Tensor:
        # Pickles of version 0.1 have no such attribute.
        return fold(patches, **self._settings(), weights=getattr(self, "weights", None))


class MaxPool(_settings.MaxPool, _Module):
    """`transom.max_pool` as a module: the maximum of each window, and on request its index."""

    def forward(self, x: Tensor) -> Any:
        return max_pool(x, **self._settings())


class AvgPool(_settings.AvgPool, _Module):
    """`transom.avg_pool` as a module. A `quantize` that is a module becomes a submodule."""

    def forward(self, x: Tensor) -> Tensor:
        return avg_pool(x, **self._settings())


class AdaptiveAvgPool(_settings.AdaptiveAvgPool, _Module):
    """`transom.adaptive_avg_pool` as a module: means of a fixed number of bins."""

    def forward(self, x: Tensor) -> Tensor:
        return adaptive_avg_pool(x, **self._settings())


class AdaptiveMaxPool(_settings.AdaptiveMaxPool, _Module):
    """`transom.adaptive_max_pool` as a module: maxima of a fixed number of bins."""

    def forward(self, x: Tensor) -> Any:
        return adaptive_max_pool(x, **self._settings())


class _Convolution(_settings.Convolution, _Module):
    weight: torch.nn.Parameter
    bias: torch.nn.Parameter | None

    def _add_parameters(
        self, in_channels: int, out_channels: int, bias: bool, **factory: Any
    ) -> None:
        self.in_channels = integer("in_channels", in_channels)
        self.out_channels = integer("out_channels", out_channels)
        if _settings.spatial_rank(self._settings()) is None:
            raise ValueError(
                f"layout={show(self.layout)} and window={show(self.window)} leave the number of "
                "spatial axes open, but the weight needs it. Spell the layout out, as in 'NCHW', "
                f"or give a size for each axis, as in window={(self.window, self.window)}."
            )
        if isinstance(bias, Tensor):
            raise TypeError("bias is a tensor, but the layer makes its own. Pass True or False.")
        shape = self._arrange_kernel(self.in_channels, self.out_channels).shape
        self.weight = torch.nn.Parameter(torch.empty(shape, **factory))
        self.register_parameter("bias", None)
        if flag("bias", bias):
            self.bias = torch.nn.Parameter(torch.empty(self.out_channels, **factory))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw the parameters as `torch.nn.Conv2d` and its relatives do from the same seed."""
        arrangement = self._arrange_kernel(self.in_channels, self.out_channels)
        *window, source, target = arrangement.canonical
        bound = 1 / math.sqrt(source * math.prod(window))
        usual = self.weight.new_empty(target, source, *window).uniform_(-bound, bound)
        b, canonical = backend_of("weight", usual.movedim((1, 0), (-2, -1)))
        self.weight.copy_(from_canonical(b, canonical, arrangement))
        if self.bias is not None:
            self.bias.uniform_(-bound, bound)

    def extra_repr(self) -> str:
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}{bias}"


class Conv(_Convolution):
    """`transom.conv` with a `weight` and `bias` like those of `torch.nn.Conv2d`, at any rank.

    The other arguments are those of `transom.conv`.

    Args:
        in_channels: The channels of the input, in all groups together.
        out_channels: The channels of the result.
        window: The kernel's spatial sizes. A `layout` with "*" needs one for each axis.
        kernel_layout: The axes of `weight`. The default is PyTorch's "OI*", whatever the `layout`.
        bias: Whether to learn a bias.
        device: Where to make the parameters.
        dtype: Their dtype.
    """

    op = "conv"
    _usual_kernel_layout = "OI*"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        window: Ints,
        *,
        layout: str,
        kernel_layout: str | None = None,
        stride: Ints = 1,
        dilation: Ints = 1,
        padding: Padding = "valid",
        pad_mode: PadMode = "constant",
        groups: int = 1,
        bias: bool = True,
        algorithm: str = "auto",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self._keep(
            window=window,
            layout=layout,
            kernel_layout=kernel_layout,
            stride=stride,
            dilation=dilation,
            padding=padding,
            pad_mode=pad_mode,
            groups=groups,
            algorithm=algorithm,
        )
        self._add_parameters(in_channels, out_channels, bias, device=device, dtype=dtype)

    def forward(self, x: Tensor) -> Tensor:
        return conv(x, self.weight, bias=self.bias, **self._arguments())


@torch.fx.wrap  # A traced argument may turn out to be `None` only when the graph runs.
def _either(given: Any, default: Any) -> Any:
    return default if given is None else given


class ConvTranspose(_Convolution):
    """`transom.conv_transpose` with the parameters of `torch.nn.ConvTranspose2d`, at any rank.

    The arguments are those of `Conv` and `transom.conv_transpose`. The default `kernel_layout` is
    PyTorch's "IO*".
    """

    op = "conv_transpose"
    _usual_kernel_layout = "IO*"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        window: Ints,
        *,
        layout: str,
        kernel_layout: str | None = None,
        stride: Ints = 1,
        dilation: Ints = 1,
        padding: Padding = "valid",
        pad_mode: PadMode = "constant",
        output_size: Ints | None = None,
        groups: int = 1,
        bias: bool = True,
        algorithm: str = "auto",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self._keep(
            window=window,
            layout=layout,
            kernel_layout=kernel_layout,
            stride=stride,
            dilation=dilation,
            padding=padding,
            pad_mode=pad_mode,
            output_size=output_size,
            groups=groups,
            algorithm=algorithm,
        )
        self._add_parameters(in_channels, out_channels, bias, device=device, dtype=dtype)

    def forward(self, x: Tensor, output_size: Ints | None = None) -> Tensor:
        """`output_size`, the result's spatial sizes, replaces the constructor's for this call."""
        arguments = self._arguments()
        arguments["output_size"] = _either(output_size, arguments["output_size"])
        return conv_transpose(x, self.weight, bias=self.bias, **arguments)
