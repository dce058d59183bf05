"""TensorFlow with a second device. `test_tensorflow_native.py` runs this in a new process."""

import tensorflow as tf

import transom as tr

(CPU,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(CPU, [tf.config.LogicalDeviceConfiguration()] * 2)


def test_like_gives_random_numbers_their_device():
    with tf.device("CPU:1"):
        likes = tf.ones(2) + 1, tf.Variable([1.0])
    for like in likes:
        assert tr.random.uniform(3, seed=0, like=like).device.endswith("CPU:1")
