"""An explanation's findings as text."""

from collections.abc import Mapping, Sequence
from typing import Any

_UNITS = ("B", "kB", "MB", "GB", "TB", "PB")
#: How many unread positions of an axis are spelled out.
_SPELLED = 8


def describe(found: Mapping[str, Any], transposed: bool) -> str:
    """Spell out the findings of `Explanation.to_dict`."""
    sizes = [f"{name.replace('_', ' ')} {_size(count)}" for name, count in found["bytes"].items()]
    each = " for each example" if None in found["input_shape"] else ""
    rows = {
        "unreached" if transposed else "unread": _unread(found["axes"], transposed),
        "overlap": _overlap(found, transposed),
        "operations": f"{found['operations']:,} {found['operation_kind']}{each}",
        "bytes": ", ".join(sizes) + " (only im2row builds it)" * ("patch_matrix" in found["bytes"]),
        "algorithm": f"{found['algorithm']} ({found['library']}, {found['dtype']})",
    }
    lines = [f"{name:<11} {text}" for name, text in rows.items()]
    return "\n".join([title(found), "", *_table(found["axes"], transposed), "", *lines])


def title(found: Mapping[str, Any]) -> str:
    shapes = f"input {found['input_shape']} -> output {found['output_shape']}"
    return f"{found['op']}, {found['layout']}: {shapes}"


def _span(pair: Sequence[int]) -> str:
    return str(pair[0]) if pair[0] == pair[1] else f"{pair[0]} to {pair[1]}"


def _table(axes: Sequence[Mapping[str, Any]], transposed: bool) -> list[str]:
    columns = {
        "axis": "name",
        "input": "input_size",
        "output": "output_size",
        "window": "window",
        "stride": "stride",
        "dilation": "dilation",
        "padding, cropped" if transposed else "padding": "padding",
        "overhang": "overhang",
        "last window back by": "shift",
    }
    cells = {
        heading: [str(axis[key]) for axis in axes]
        for heading, key in columns.items()
        if key not in ("stride", "overhang", "shift") or any(axis[key] for axis in axes)
    }
    cells["overlap"] = [_span(axis["overlap"]) for axis in axes]
    widths = [max(map(len, [heading, *column])) for heading, column in cells.items()]
    rows = [list(cells), *zip(*cells.values())]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _unread(axes: Sequence[Mapping[str, Any]], transposed: bool) -> str:
    parts = []
    for axis in axes:
        places = [str(place) for place in axis["unread"]]
        if axis["unread_count"] > _SPELLED:
            last = f"{places[-1]} ({axis['unread_count']:,} in all)"
            places = [*places[: _SPELLED // 2], "...", last]
        if places:
            parts.append(f"{axis['name']} = {', '.join(places)}")
    if not parts:
        return "none: every output gets a term" if transposed else "none: every element is read"
    lead = "outputs that get no term" if transposed else "no window reads the input"
    return f"{lead} at {'; '.join(parts)}"


def _overlap(found: Mapping[str, Any], transposed: bool) -> str:
    whole, inner = [1, 1], [1, 1]
    for axis in found["axes"]:
        whole = [a * b for a, b in zip(whole, axis["overlap"])]
        inner = [a * b for a, b in zip(inner, axis["inner_overlap"])]
    if not transposed:
        return f"taps on each input element: {_span(whole)}"
    text = f"terms in each output: {_span(whole)}"
    if not found["checkerboard"]:
        return f"{text}, and evenly {_span(inner)} away from the edges"
    return (
        f"{text}, and unevenly {_span(inner)} away from the edges: a checkerboard.\n{'':12}"
        "An undilated window that is a multiple of the stride overlaps evenly."
    )


def _size(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, len(_UNITS) - 1)
    return f"{count} B" if power == 0 else f"{count * 10 // 1000**power / 10:,} {_UNITS[power]}"
