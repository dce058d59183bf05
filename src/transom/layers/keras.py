"""Keras layers for Transom's operations, at any rank, in any layout and on any backend.

Each takes the arguments of its operation, without the arrays, and those of `keras.Layer`. Import
this module before loading a saved model that holds them. Saved models hold these classes' names and
configurations, so neither may change.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from transom.extras import needs

with needs("keras", __name__):
    import keras

from transom.backends import numpy_backend, transfer
from transom.geometry.arguments import Ints, flag, integer, show
from transom.geometry.arrangement import Arrangement
from transom.geometry.layout import Layout
from transom.geometry.padding import Padding, PadMode
from transom.geometry.shapes import output_shape
from transom.geometry.sizes import Shape
from transom.keras import WindowOperation
from transom.layers import _settings
from transom.layers._keras_spec import save_spec
from transom.ops.wrappers import FUNCTIONS, underlying
from transom.spec.plan_convolutions import check_groups

__all__ = [
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AvgPool",
    "Conv",
    "ConvTranspose",
    "Fold",
    "MaxPool",
    "Patches",
    "save_spec",
]

_registered = keras.saving.register_keras_serializable(package="transom")


class _Layer(_settings.LayerSettings, keras.Layer):
    _renamed: ClassVar[Mapping[str, str]] = {"quantize": "quantizer"}

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)

    def call(self, inputs: Any) -> Any:
        return FUNCTIONS[self.op](inputs, **self._settings())

    def compute_output_shape(self, input_shape: Shape) -> Any:
        settings = self._settings()
        shape = output_shape(self.op, input_shape, **settings)
        return (shape, shape) if settings.get("return_indices") else shape

    def compute_output_spec(self, inputs: Any) -> Any:
        # Keras would give every result the compute dtype, indices and integer patches included.
        operation = WindowOperation(self.op, self._settings(), self.name)
        return operation.compute_output_spec(x=inputs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._settings()


@_registered
class Patches(_settings.Patches, _Layer):
    """`transom.patches` as a layer: copies every window of its input."""


@_registered
class Fold(_settings.Fold, _Layer):
    """`transom.fold` as a layer: adds patches back where they were cut from.

    `weights` are not learnt. A NumPy copy is kept as the attribute `window_weights`, since layers
    have a property of that name, and is saved in the configuration.
    """

    def _keep_weights(self, weights: Any) -> None:
        self.window_weights = None
        if weights is not None:
            weights = transfer(numpy_backend(), "weights", underlying("weights", weights))
            self.window_weights = np.array(weights)

    def call(self, inputs: Any) -> Any:
        return FUNCTIONS[self.op](inputs, **self._settings(), weights=self.window_weights)

    def compute_output_spec(self, inputs: Any) -> Any:
        weights = {} if self.window_weights is None else {"weights": self.window_weights}
        operation = WindowOperation(self.op, self._settings(), self.name)
        return operation.compute_output_spec(patches=inputs, **weights)

    def get_config(self) -> dict[str, Any]:
        weights = keras.saving.serialize_keras_object(self.window_weights)
        return super().get_config() | {"weights": weights}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Fold":
        weights = keras.saving.deserialize_keras_object(config.get("weights"))
        return super().from_config(config | {"weights": weights})


@_registered
class MaxPool(_settings.MaxPool, _Layer):
    """`transom.max_pool` as a layer: the maximum of each window, and on request its index."""


@_registered
class AvgPool(_settings.AvgPool, _Layer):
    """`transom.avg_pool` as a layer.

    `quantize` is kept as the attribute `quantizer`, since layers have a method of that name. To be
    saved it must be a layer, or registered with `keras.saving.register_keras_serializable`.
    """

    def build(self, input_shape: Shape) -> None:
        shape = self.compute_output_shape(input_shape)
        if isinstance(self.quantizer, keras.Layer) and not self.quantizer.built:
            self.quantizer.build(shape)

    def get_config(self) -> dict[str, Any]:
        quantize = keras.saving.serialize_keras_object(self.quantizer)
        return super().get_config() | {"quantize": quantize}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "AvgPool":
        quantize = keras.saving.deserialize_keras_object(config.get("quantize"))
        return super().from_config(config | {"quantize": quantize})


@_registered
class AdaptiveAvgPool(_settings.AdaptiveAvgPool, _Layer):
    """`transom.adaptive_avg_pool` as a layer: means of a fixed number of bins."""


@_registered
class AdaptiveMaxPool(_settings.AdaptiveMaxPool, _Layer):
    """`transom.adaptive_max_pool` as a layer: maxima of a fixed number of bins."""


#: The arguments shared with `keras.layers.Conv2D`, and the module that reads and writes each.
_WEIGHT_OPTIONS = {
    "activation": keras.activations,
    "kernel_initializer": keras.initializers,
    "bias_initializer": keras.initializers,
    "kernel_regularizer": keras.regularizers,
    "bias_regularizer": keras.regularizers,
    "kernel_constraint": keras.constraints,
    "bias_constraint": keras.constraints,
}


class _Convolution(_settings.Convolution, _Layer):
    def __init__(
        self,
        filters: int,
        *,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = integer("filters", filters)
        self.use_bias = flag("use_bias", use_bias)
        self.activation = keras.activations.get(activation)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)

    def _check(self, settings: dict[str, Any]) -> None:
        super()._check(settings)
        check_groups(settings["groups"], self.filters, "filters")

    def _kernel_for(self, input_shape: Shape) -> Arrangement:
        channels = Layout.of(self.layout, len(input_shape)).split(input_shape)[2]
        if channels is None:
            raise ValueError(
                f"The input has shape {show(tuple(input_shape))}, whose channel count in "
                f"layout={show(self.layout)} is unknown, but the kernel needs it. Fix that size."
            )
        return self._arrange_kernel(channels, self.filters, len(input_shape))

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        arrangement = self._kernel_for(input_shape)
        self.kernel = self.add_weight(
            name="kernel",
            shape=arrangement.shape,
            initializer=_in_layout(self.kernel_initializer, arrangement),
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
        )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=(self.filters,),
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )
        if isinstance(self.activation, keras.Layer) and not self.activation.built:
            self.activation.build(self.compute_output_shape(input_shape))

    def call(self, inputs: Any) -> Any:
        convolve = FUNCTIONS[self.op]
        return self.activation(convolve(inputs, self.kernel, bias=self.bias, **self._arguments()))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        kernel = self.kernel if self.built else self._kernel_for(input_shape)
        return output_shape(self.op, input_shape, kernel.shape, **self._arguments())

    def compute_output_spec(self, inputs: Any) -> Any:
        if not self.built:
            self.build(inputs.shape)
        kernel = keras.KerasTensor(self.kernel.shape, self.compute_dtype)
        operation = WindowOperation(self.op, self._arguments(), self.name)
        return operation.compute_output_spec(x=inputs, kernel=kernel)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | {"filters": self.filters, "use_bias": self.use_bias}
        for name, module in _WEIGHT_OPTIONS.items():
            config[name] = module.serialize(getattr(self, name))
        return config


def _in_layout(initializer: Any, arrangement: Arrangement) -> Callable[..., Any]:
    """Draw in Keras's own layout where the initializer tells inputs from outputs by position."""
    by_position = keras.initializers.VarianceScaling | keras.initializers.Orthogonal
    canonical, moved = arrangement.canonical, arrangement.moved
    if not isinstance(initializer, by_position) or (arrangement.order is None and moved is None):
        return initializer

    def draw(shape: Shape, dtype: Any = None) -> Any:
        kernel = keras.ops.reshape(initializer(canonical, dtype), moved or canonical)
        return keras.ops.transpose(kernel, arrangement.inverse)

    return draw


@_registered
class Conv(_Convolution):
    """`transom.conv` with a `kernel` and `bias` like those of `keras.layers.Conv2D`, at any rank.

    The other arguments are those of `transom.conv`.

    Args:
        filters: The channels of the result.
        window: The kernel's spatial sizes.
        kernel_layout: The axes of `kernel`. The default is Keras's "*IO", whatever the `layout`.
        **kwargs: As in `keras.layers.Conv2D`: `activation`, `use_bias`, the initializer,
            regularizer and constraint of `kernel` and `bias`, and the arguments of any layer.
    """

    op = "conv"
    _usual_kernel_layout = "*IO"

    def __init__(
        self,
        filters: int,
        window: Ints,
        *,
        layout: str,
        kernel_layout: str | None = None,
        stride: Ints = 1,
        dilation: Ints = 1,
        padding: Padding = "valid",
        pad_mode: PadMode = "constant",
        groups: int = 1,
        algorithm: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, **kwargs)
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


@_registered
class ConvTranspose(_Convolution):
    """`transom.conv_transpose` with the weights of `keras.layers.Conv2DTranspose`, at any rank.

    The arguments are those of `Conv` and `transom.conv_transpose`. The default `kernel_layout` is
    Keras's "*OI".
    """

    op = "conv_transpose"
    _usual_kernel_layout = "*OI"

    def __init__(
        self,
        filters: int,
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
        algorithm: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, **kwargs)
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
