"""Patch layout strings such as "N(Chw)(HW)"."""

from collections.abc import Sequence
from dataclasses import dataclass

from transom.geometry.arguments import show
from transom.geometry.arrangement import Arrangement, Groups, arrange
from transom.geometry.axis import Axis
from transom.geometry.layout import Layout, layout_tokens, tokenize
from transom.geometry.sizes import Shape, Size, known, product

_EXAMPLE = "N(Chw)(HW)"


def _offset(label: str) -> str:
    return f"{label} offset" if label.isdigit() else label.lower()


@dataclass(frozen=True, slots=True)
class PatchLayout:
    """The axes of an array of patches, each a group of the image's axes and window offsets."""

    text: str | None
    layout: Layout
    groups: Groups

    @classmethod
    def of(cls, text: str | None, layout: Layout) -> "PatchLayout":
        """Read `patch_layout`, or put the offsets after the last spatial axis."""
        offsets = [_offset(label) for label in layout.spatial]
        if text is None:
            cut = layout.spatial_axes[-1] + 1
            labels = [*layout.labels[:cut], *offsets, *layout.labels[cut:]]
            return cls(text, layout, [[label] for label in labels])
        parsed = _parse(text)
        if "*" in layout.tokens:
            raise ValueError(
                f"patch_layout={show(text)} needs the spatial axes named, but "
                f"layout={show(layout.text)} leaves them open. Spell the layout out, as in 'NCHW'."
            )
        found = [token for group in parsed for token in group]
        wanted = [*layout.tokens, *offsets]
        if len(found) != len(wanted) or any(token not in found for token in wanted):
            raise ValueError(
                f"patch_layout={show(text)} does not match the layout {show(layout.text)}. Use "
                f"each of {', '.join(wanted)} exactly once: capitals for the layout's axes, "
                "small letters for the offsets inside the window."
            )
        dots = [label for label in layout.batch if label != "N"]
        groups: list[list[str]] = []
        for group in parsed:
            if isinstance(group, tuple) and group == ("...",):
                groups += [[label] for label in dots]
            else:
                groups.append([a for token in group for a in (dots if token == "..." else [token])])
        return cls(text, layout, groups)

    @classmethod
    def of_patches(cls, text: str | None, layout: str, ndim: int) -> "PatchLayout":
        """Read both layouts, knowing only that the patches have `ndim` axes."""
        tokens = layout_tokens(layout)
        fixed = [token for token in tokens if token not in ("...", "*")]
        if text is None:
            spare = ndim - len(fixed) - len([token for token in fixed if token not in "NC"])
            spare = spare // 2 if "*" in tokens else spare
        else:
            parsed = _parse(text)
            if any("..." in group and isinstance(group, list) for group in parsed):
                raise ValueError(
                    f"patch_layout={show(text)} merges '...', so the batch sizes are lost. "
                    "Keep '...' outside the parentheses, or use N."
                )
            spare = ndim - len(parsed) + 1
        spare = 0 if len(fixed) == len(tokens) else max(spare, int("*" in tokens))
        result = cls.of(text, Layout.of(layout, len(fixed) + spare, "the result"))
        if len(result.groups) != ndim:
            raise ValueError(
                f"layout={show(layout)} with patch_layout={show(text)} describes patches of "
                f"{len(result.groups)} axes, but patches has {ndim}. Pass the layout and "
                "patch_layout that they were cut with."
            )
        return result

    def arrangement(self, batch: Shape, axes: Sequence[Axis], channels: Size) -> Arrangement:
        """Relate patches to the canonical (batch, *positions, *window, channels)."""
        layout, window = self.layout, self.window_sizes(axes)
        sizes = {**dict(zip(layout.batch, batch)), **window, "C": channels}
        canonical = [layout.batch, *[(label,) for label in window], layout.channel]
        return arrange(self.groups, canonical, sizes)

    def split(self, shape: Shape, axes: Sequence[Axis]) -> tuple[Shape, Size]:
        """The batch sizes and channel count of patches of `shape`, which must fit `axes`."""
        sizes = self.window_sizes(axes)
        for i, (group, size) in enumerate(zip(self.groups, shape)):
            free = [label for label in group if label not in sizes]
            if len(free) > 1:
                raise ValueError(
                    f"patch_layout={show(self.text)} merges the batch with the channels, so "
                    "neither size can be recovered. Keep them in separate axes."
                )
            unit = product([sizes[label] for label in group if label in sizes])
            if known(size, unit) and (size % unit if free else size != unit):
                raise ValueError(
                    f"patches of shape {show(shape)} do not fit output_size="
                    f"{show(tuple([axis.size for axis in axes]))}: axis {i} ({''.join(group)}) has "
                    f"{size} elements, not {'a multiple of ' if free else ''}{unit}. Pass the "
                    "output_size, window, stride, dilation, padding and cover that they were cut "
                    "with."
                )
            if free:
                unknown = size is None or unit is None
                sizes[free[0]] = size if len(group) == 1 else None if unknown else size // unit
        return tuple([sizes[label] for label in self.layout.batch]), sizes.get("C", 1)

    def window_sizes(self, axes: Sequence[Axis]) -> dict[str, Size]:
        """The sizes of the positions and the offsets, by label."""
        return {
            **{axis.name: axis.output_size for axis in axes},
            **{_offset(axis.name): axis.window for axis in axes},
        }


def _parse(text: str) -> list[list[str] | tuple[str]]:
    """A list for each pair of parentheses, and a tuple for each token outside them."""
    groups: list[list[str] | tuple[str]] = []
    inside: list[str] | None = None
    for token in [*tokenize("patch_layout", text, "()", _EXAMPLE), ""]:
        token = "N" if token == "B" else token
        if (token in ("(", "") and inside is not None) or (token == ")" and not inside):
            raise ValueError(
                f"patch_layout={show(text)} has unbalanced, nested or empty parentheses. "
                f"Put one pair around each run of axes to merge, as in {_EXAMPLE!r}."
            )
        if token == "(":
            inside = []
        elif inside is not None and token == ")":
            groups.append(inside)
            inside = None
        elif inside is not None:
            inside.append(token)
        elif token:
            groups.append((token,))
    return groups
