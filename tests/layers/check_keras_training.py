"""The Keras layers, on the backends that can train."""

import keras

from tests.layers.check_keras import values
from transom.layers import keras as layers


def test_fit_learns_through_every_layer_in_mixed_precision():
    same = {"layout": "NWC", "padding": "same", "dtype": "mixed_bfloat16"}
    bins = {"layout": "NWC", "dtype": "mixed_bfloat16"}
    keras.utils.set_random_seed(0)
    first = layers.Conv(
        4,
        3,
        kernel_regularizer=keras.regularizers.L2(1e-4),
        kernel_constraint="non_neg",
        **same,
    )
    model = keras.Sequential(
        [
            keras.Input((6, 1)),
            first,
            layers.Patches(2, **same),
            layers.Fold(2, output_size=6, reduce="mean", **same),
            layers.MaxPool(2, **same),
            layers.ConvTranspose(1, 3, stride=2, **same),
            layers.AvgPool(2, stride=1, **same),
            layers.AdaptiveMaxPool(4, **bins),
            layers.AdaptiveAvgPool(1, **bins),
        ]
    )
    x, before = abs(values(16, 6, 1)), model.get_weights()
    model.compile(keras.optimizers.SGD(0.03), "mse")
    losses = model.fit(x, x.mean(1, keepdims=True), 16, epochs=12, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 4
    assert all((new != old).any() for new, old in zip(model.get_weights(), before))
    assert first.kernel.dtype == "float32"
    assert first.get_weights()[0].min() >= 0 > before[0].min()
    assert len(first.losses) == 1
    assert keras.backend.standardize_dtype(first(x).dtype) == "bfloat16"
