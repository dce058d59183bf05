"""Layout strings such as "NHWC", read against an array's number of axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from transom.geometry.arguments import show
from transom.geometry.arrangement import Arrangement, arrange
from transom.geometry.sizes import Shape, Size

MAX_RANK = 16
MAX_LENGTH = 256
_NAMED = {"channels_first": "NC*", "channels_last": "N*C"}


def tokenize(name: str, text: Any, symbols: str, example: str) -> list[str]:
    """Split a layout string into letters, "..." and `symbols`."""
    if not isinstance(text, str):
        raise TypeError(
            f"{name}={show(text)} is not a string. Give one letter an axis, such as {example!r}."
        )
    if len(text) > MAX_LENGTH:
        raise ValueError(
            f"{name}={show(text)} has {len(text)} characters, and the limit is {MAX_LENGTH}. "
            f"Give one letter an axis, such as {example!r}."
        )
    tokens: list[str] = []
    for i, part in enumerate("".join(text.split()).split("...")):
        tokens += ["..."] * (i > 0) + list(part)
    for token in tokens:
        if token != "..." and not (token.isascii() and token.isalpha()) and token not in symbols:
            raise ValueError(
                f"{name}={show(text)} holds {token!r}, which names no axis. "
                f"Give one letter an axis, such as {example!r}."
            )
    return tokens


def axis_tokens(name: str, text: Any, example: str) -> tuple[str, ...]:
    """Read a layout or kernel layout as distinct capitals, "..." and "*", with N for B."""
    tokens = ["N" if t in "bB" else t.upper() for t in tokenize(name, text, "*", example)]
    for token in tokens:
        if tokens.count(token) > 1:
            shown = "N (or B)" if token == "N" else token
            raise ValueError(f"{name}={show(text)} has {shown} twice. Name each axis once.")
    return tuple(tokens)


def batch_labels(count: int) -> list[str]:
    """Labels for the axes that "..." stands for."""
    return [f"...{i}" for i in range(count)]


@dataclass(frozen=True, slots=True)
class Layout:
    """A layout string with "..." and "*" expanded. `Layout.of` reads a caller's argument.

    Examples:
        >>> layout = Layout.of("...HWC", 5)
        >>> layout.batch_axes, layout.spatial_axes, layout.channel_axis
        ((0, 1), (2, 3), 4)
    """

    text: str
    tokens: tuple[str, ...]
    #: A label for each axis: its letter, "...0" and so on for "...", its index for "*".
    labels: tuple[str, ...]

    @classmethod
    def of(cls, layout: str, ndim: int, name: str = "x") -> "Layout":
        """Read `layout` for the array `name`, which has `ndim` axes."""
        result = expand_layout(layout, ndim, name)
        if not 1 <= result.rank <= MAX_RANK:
            raise ValueError(
                f"layout={show(layout)} leaves {name} with {result.rank} spatial axes. Name from "
                f"1 to {MAX_RANK}, with letters other than N, B and C."
            )
        return result

    @property
    def batch(self) -> tuple[str, ...]:
        """The labels of the batch axes."""
        return tuple([label for label in self.labels if label[0] in "N."])

    @property
    def spatial(self) -> tuple[str, ...]:
        """The labels of the spatial axes."""
        return tuple([label for label in self.labels if label[0] not in "NC."])

    @property
    def channel(self) -> tuple[str, ...]:
        """The label of the channel axis, if there is one."""
        return ("C",) if "C" in self.labels else ()

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.spatial)

    @property
    def batch_axes(self) -> tuple[int, ...]:
        return tuple([self.labels.index(label) for label in self.batch])

    @property
    def spatial_axes(self) -> tuple[int, ...]:
        return tuple([self.labels.index(label) for label in self.spatial])

    @property
    def channel_axis(self) -> int | None:
        return self.labels.index("C") if self.channel else None

    def split(self, shape: Shape) -> tuple[Shape, Shape, Size]:
        """The batch sizes, spatial sizes and channel count of an array of `shape`."""
        return (
            tuple([shape[i] for i in self.batch_axes]),
            tuple([shape[i] for i in self.spatial_axes]),
            1 if self.channel_axis is None else shape[self.channel_axis],
        )

    def arrangement(
        self, batch: Sequence[Size], spatial: Sequence[Size], channels: Size
    ) -> Arrangement:
        """Relate an array in this layout to the canonical (batch, *spatial, channels)."""
        sizes = dict(zip([*self.batch, *self.spatial, "C"], [*batch, *spatial, channels]))
        canonical = [self.batch, *[(label,) for label in self.spatial], self.channel]
        return arrange([(label,) for label in self.labels], canonical, sizes)


def expand_layout(layout: str, ndim: int, name: str) -> Layout:
    """`Layout.of` for any number of spatial axes, even none."""
    tokens = layout_tokens(layout)
    fixed = len([token for token in tokens if token not in ("...", "*")])
    spare = ndim - fixed
    if spare < 0 or (spare > 0 and fixed == len(tokens)):
        raise ValueError(
            f"layout={show(layout)} names {fixed} axes, but {name} has {ndim}. Give one letter "
            "an axis: N for batch, C for channels and any others for space, such as 'NHWC'."
        )
    labels: list[str] = []
    for token in tokens:
        if token == "*":
            labels += [str(len(labels) + i) for i in range(spare)]
        else:
            labels += batch_labels(spare) if token == "..." else [token]
    return Layout(layout, tokens, tuple(labels))


def layout_over(axes: Sequence[int], ndim: int, channels: bool = True) -> tuple[str, range]:
    """A layout in which `axes` are spatial, and all its spatial axes, which may be more.

    Examples:
        >>> layout_over([1], 4)
        ('...ADC', range(1, 3))
    """
    channels = channels and max(axes) < ndim - 1
    spatial = range(min(axes), ndim - channels)
    return "..." + "ADEFGHJKLMPQRSTUVWXYZ"[: len(spatial)] + "C" * channels, spatial


def layout_tokens(layout: Any) -> tuple[str, ...]:
    """Read the `layout` argument without regard to an array."""
    text = layout
    if isinstance(layout, str) and len(layout) <= MAX_LENGTH:
        text = _NAMED.get("".join(layout.lower().split()), layout)
    tokens = axis_tokens("layout", text, "NHWC")
    if "I" in tokens or "O" in tokens:
        raise ValueError(
            f"layout={show(layout)} uses I or O, which name a kernel's channels. "
            "Use C for channels and other letters for spatial axes."
        )
    if "..." in tokens and "*" in tokens:
        raise ValueError(
            f"layout={show(layout)} has both '...' and '*', so the batch axes cannot be told "
            "from the spatial ones. Spell one of them out, as in '...HWC' or 'N*C'."
        )
    return tokens
