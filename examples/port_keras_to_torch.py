"""Port a small Keras U-Net to PyTorch with `transom.translate`, and check that the outputs agree.

    python examples/port_keras_to_torch.py [--show]

It needs Keras, with any backend, and PyTorch. The generated code needs PyTorch alone.
"""

import argparse
from collections.abc import Callable

import keras
import numpy as np
import torch
import torch.nn.functional as F
from keras import layers

import transom as tr
from transom.porting import Translation

SIDE = 32
#: For each kind of layer with a window: the operation, and the layer's settings that shape it.
WINDOWED = {
    layers.Conv2D: ("conv", ["strides", "padding", "dilation_rate", "groups"]),
    layers.Conv2DTranspose: ("conv_transpose", ["strides", "padding", "output_padding"]),
    layers.AveragePooling2D: ("avg_pool", ["pool_size", "strides", "padding"]),
}


def build_unet() -> keras.Model:
    keras.utils.set_random_seed(0)
    same = {"padding": "same", "activation": "relu", "bias_initializer": "random_normal"}
    image = keras.Input((SIDE, SIDE, 3))
    full = layers.Conv2D(8, 3, **same)(image)
    half = layers.Conv2D(16, 3, strides=2, **same)(full)
    x = layers.AveragePooling2D(3, strides=2, padding="same")(half)
    x = layers.Conv2D(32, 4, **same)(x)
    x = layers.Concatenate()([layers.Conv2DTranspose(16, 3, strides=2, **same)(x), half])
    x = layers.Concatenate()([layers.Conv2DTranspose(8, 5, strides=2, **same)(x), full])
    return keras.Model(image, layers.Conv2D(2, 1)(x))


def translate(layer: layers.Layer) -> Translation:
    op, names = WINDOWED[type(layer)]
    settings = {name: getattr(layer, name) for name in names}
    if op != "avg_pool":
        settings["kernel_shape"] = layer.kernel.shape
    return tr.translate(op, "keras", "torch", input_shape=layer.input.shape, **settings)


def exact(layer: layers.Layer, translation: Translation) -> Callable:
    """The generated function. In a real port you would paste its code into your module."""
    namespace: dict = {}
    exec(translation.code, namespace)
    return namespace["apply"]


def guessed(layer: layers.Layer, translation: Translation) -> Callable:
    """The usual guess, `padding=window // 2`: every shape is right, and the values are not."""
    if translation.op == "avg_pool":
        return lambda x: F.avg_pool2d(x, layer.pool_size, layer.strides, layer.pool_size[0] // 2)
    stride, padding = layer.strides[0], layer.kernel_size[0] // 2
    if translation.op == "conv":
        return lambda x, kernel: F.conv2d(
            x, kernel, None, stride, padding if stride > 1 else "same"
        )
    return lambda x, kernel: F.conv_transpose2d(x, kernel, None, stride, padding, stride - 1)


def run_in_torch(model: keras.Model, images: np.ndarray, port: Callable) -> np.ndarray:
    """Run the model's layers in PyTorch, each windowed one as `port` makes it."""
    values = {id(model.inputs[0]): torch.tensor(images).permute(0, 3, 1, 2)}
    for layer in model.layers[1:]:
        if isinstance(layer, layers.Concatenate):
            values[id(layer.output)] = torch.cat([values[id(part)] for part in layer.input], 1)
            continue
        x, translation = values[id(layer.input)], translate(layer)
        apply = port(layer, translation)
        if layer.weights:
            kernel, bias = map(torch.tensor, layer.get_weights())
            x = apply(x, translation.convert_kernel(kernel)) + bias[:, None, None]
            x = x.relu() if layer.activation is keras.activations.relu else x
        else:
            x = apply(x)
        values[id(layer.output)] = x
    return values[id(model.outputs[0])].permute(0, 2, 3, 1).numpy()


def main(arguments: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--show", action="store_true", help="print each layer's generated code")
    options = parser.parse_args(arguments)

    model = build_unet()
    if options.show:
        for layer in model.layers:
            if type(layer) in WINDOWED:
                print(f"# {layer.name}\n{translate(layer)}")
    images = np.random.default_rng(0).standard_normal((2, SIDE, SIDE, 3), "float32")
    expected = keras.ops.convert_to_numpy(model(images))
    errors = {
        port.__name__: float(np.abs(run_in_torch(model, images, port) - expected).max())
        for port in (guessed, exact)
    }
    print(f"Largest output of the Keras model:        {np.abs(expected).max():.2g}")
    print(f"Largest difference, padding=window // 2:  {errors['guessed']:.2g}")
    print(f"Largest difference, transom.translate:    {errors['exact']:.2g}")
    return errors


if __name__ == "__main__":
    main()
