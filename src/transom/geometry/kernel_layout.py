"""Kernel layout strings such as "HWIO", matched to the layout of the input."""

from collections.abc import Sequence
from dataclasses import dataclass

from transom.geometry.arguments import show
from transom.geometry.arrangement import Arrangement, arrange
from transom.geometry.layout import Layout, axis_tokens, batch_labels
from transom.geometry.sizes import Shape, Size


@dataclass(frozen=True, slots=True)
class KernelLayout:
    """The axes of a kernel, the spatial ones under their labels in the input's layout."""

    text: str
    #: "N" or "..." for a batch of kernels, else "".
    batch: str
    labels: tuple[str, ...]
    spatial: tuple[str, ...]
    #: The forward convolution's input channels, then its output channels.
    channels: tuple[str, str]

    @classmethod
    def of(cls, text: str | None, layout: Layout, transposed: bool = False) -> "KernelLayout":
        """Read `kernel_layout`, or take the default that follows `layout`."""
        source, target = ("O", "I") if transposed else ("I", "O")
        if text is None:
            space = "".join([token for token in layout.tokens if token not in ("N", "C", "...")])
            if not layout.channel:
                text = space
            elif layout.tokens[-1] == "C":
                text = space + source + target
            else:
                text = target + source + space
        tokens = axis_tokens("kernel_layout", text, "HWIO")
        batch = tokens[0] if tokens[:1] in (("N",), ("...",)) else ""
        tokens = tokens[1:] if batch else tokens
        if any(token in ("N", "...", "C") for token in tokens):
            raise ValueError(
                f"kernel_layout={show(text)} may name I and O for channels (not C), the spatial "
                "axes, and a single N or '...' at its start, as in 'HWIO' or 'NOIHW'."
            )
        labels = _match_spatial(text, tokens, layout)
        return cls(text, batch, labels, layout.spatial, (source, target))

    def split(self, shape: Shape) -> tuple[Shape, Shape, Size, Size]:
        """A kernel's batch sizes, window, and forward input (per group) and output channels."""
        spare = len(shape) - len(self.labels)
        if spare < 0 or (self.batch != "..." and spare != len(self.batch)):
            raise ValueError(
                f"kernel_layout={show(self.text)} names {len(self.labels) + (self.batch == 'N')} "
                f"axes, but kernel has {len(shape)}, of shape {show(shape)}. Reshape the kernel, "
                "or name its axes with kernel_layout (a leading N makes a batch of kernels)."
            )
        sizes = dict(zip(self.labels, shape[spare:]))
        window = tuple([sizes[label] for label in self.spatial])
        source, target = self.channels
        return tuple(shape[:spare]), window, sizes.get(source, 1), sizes.get(target, 1)

    def arrangement(
        self, batch: Sequence[Size] | None, window: Sequence[int], source: Size, target: Size
    ) -> Arrangement:
        """Relate a kernel to the canonical (*window, source, target), behind any `batch`."""
        leading = batch_labels(len(batch or ()))
        labels = [*leading, *self.spatial, *self.channels]
        sizes = dict(zip(labels, [*(batch or ()), *window, source, target]))
        canonical = [[label] * (label in self.labels) for label in labels[len(leading) :]]
        given = [[label] for label in [*leading, *self.labels]]
        return arrange(given, canonical if batch is None else [leading, *canonical], sizes)


def _match_spatial(text: str, tokens: tuple[str, ...], layout: Layout) -> tuple[str, ...]:
    """Match axes by letter where both layouts have it, and the rest in order."""
    free = [label for label in layout.spatial if label not in tokens]
    strangers = [t for t in tokens if t not in ("I", "O", "*") and t not in layout.spatial]
    spare = len(free) - len(strangers)
    if spare < 0 or (spare and "*" not in tokens) or (strangers and "*" not in layout.tokens):
        raise ValueError(
            f"kernel_layout={show(text)} does not name the {layout.rank} spatial axes of "
            f"the layout {show(layout.text)}. Use the same letters in both, or '*'."
        )
    labels = []
    for token in tokens:
        if token == "*" or token in strangers:
            count = spare if token == "*" else 1
            labels += free[:count]
            free = free[count:]
        else:
            labels.append(token)
    return tuple(labels)
