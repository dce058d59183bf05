"""The error for an optional package that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str, user: str) -> Iterator[None]:
    """Around the imports of `user`: name the extra that has whatever is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        more = " Keras also needs the backend that KERAS_BACKEND names." if extra == "keras" else ""
        raise ModuleNotFoundError(
            f"{user} needs the package {error.name}, which is not installed. Install it as an "
            f'extra: in Transom\'s folder, run pip install ".[{extra}]".{more}',
            name=error.name,
        ) from error
