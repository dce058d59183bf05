"""What old code takes from the TensorFlow module that `keras.backend` happened to import."""

from transom.legacy.control import cond, while_loop

__all__ = ["cond", "while_loop"]
