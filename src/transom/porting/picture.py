"""An explanation as SVG. The document is built as elements, so no text can become markup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from xml.etree import ElementTree

from transom.geometry.axis import Axis
from transom.porting import wording
from transom.porting.coverage import AnyCoverage, Coverage

CELL, MARGIN, LINE = 22, 16, 18
#: The most cells along an axis. A longer one keeps its ends and its windows' ends.
MOST_CELLS = 28
#: About the width of a character of the 12-pixel text.
LETTER = 6.8

INK, FAINT = "#1f2933", "#66727f"
FIRST, LAST = "#0b57d0", "#d95f02"
PALEST, DEEPEST = (226, 243, 232), (82, 176, 132)
STYLES = {
    "padding": {"fill": "#eceff2", "stroke": "#9aa5b1", "stroke_dasharray": "2 2"},
    "overhang": {"fill": "#ffffff", "stroke": "#9aa5b1", "stroke_dasharray": "1 3"},
    "unread": {"fill": "#fbd5d5", "stroke": "#c81e1e"},
    "plain": {"fill": "#e2f3e8", "stroke": "#9aa5b1"},
}


class Canvas:
    """An SVG document that grows to hold what is drawn on it."""

    def __init__(self) -> None:
        self.root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
        self.width = self.height = 0.0
        self.add("rect", width="100%", height="100%", fill="#ffffff")

    def add(self, tag: str, text: str | None = None, **attributes: Any) -> None:
        spelled = {
            name.strip("_").replace("_", "-"): f"{value:g}"
            if isinstance(value, float)
            else str(value)
            for name, value in attributes.items()
        }
        ElementTree.SubElement(self.root, tag, spelled).text = text

    def box(self, x: float, y: float, width: float, height: float, **style: Any) -> None:
        self.add("rect", x=x, y=y, width=width, height=height, **style)
        self.reach(x + width, y + height)

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        self.add("text", text, x=x, y=y, **{"fill": INK, **style})
        share = {"start": 1, "middle": 0.5, "end": 0}[style.get("text_anchor", "start")]
        self.reach(x + share * len(text) * LETTER * style.get("font_size", 12) / 12, y)

    def reach(self, x: float, y: float) -> None:
        self.width, self.height = max(self.width, x), max(self.height, y)

    def document(self) -> str:
        width, height = int(self.width + MARGIN), int(self.height + MARGIN)
        self.root.attrib.update(width=str(width), height=str(height), role="img")
        self.root.set("viewBox", f"0 0 {width} {height}")
        self.root.set("font-family", "Helvetica, Arial, DejaVu Sans, sans-serif")
        self.root.set("font-size", "12")
        return ElementTree.tostring(self.root, encoding="unicode")


@dataclass(frozen=True)
class Ruler:
    """The positions that one side of a grid shows, with `None` for each run that is left out."""

    coverage: AnyCoverage
    places: list[int | None]

    @classmethod
    def of(cls, coverage: AnyCoverage, most: int = MOST_CELLS) -> "Ruler":
        if coverage.stop - coverage.start <= most:
            return cls(coverage, list(range(coverage.start, coverage.stop)))
        first, last = coverage.window(0), coverage.window(coverage.output_size - 1)
        marks = [coverage.start, 0, first[0], first[-1], last[0], last[-1], coverage.size - 1]
        marks.append(coverage.stop - 1)
        for radius in range(most // 2, -1, -1):
            near = {mark + step for mark in marks for step in range(-radius, radius + 1)}
            kept = sorted(place for place in near if coverage.start <= place < coverage.stop)
            places: list[int | None] = [kept[0]]
            for before, place in pairwise(kept):
                places += {1: [], 2: [place - 1]}.get(place - before, [None])
                places.append(place)
            if len(places) <= most:
                break
        return cls(coverage, places)

    def cells(self) -> list[tuple[int, int]]:
        """The offset in pixels and the position of each cell."""
        return [(i * CELL, place) for i, place in enumerate(self.places) if place is not None]

    def gaps(self) -> list[int]:
        return [i * CELL for i, place in enumerate(self.places) if place is None]

    def extent(self, taps: range) -> tuple[int, int]:
        """The offset and length in pixels of a window."""
        first, last = self.places.index(taps[0]), self.places.index(taps[-1])
        return first * CELL, (last - first + 1) * CELL

    def labelled(self, every: int) -> list[tuple[int, int]]:
        """Cells of the axis itself to number: its ends, then others that have `every` to spare."""
        cells = [cell for cell in self.cells() if 0 <= cell[1] < self.coverage.size]
        chosen: list[tuple[int, int]] = []
        for cell in cells[:1] + cells[-1:] + cells:
            if all(abs(cell[0] - other) >= every for other, _ in chosen):
                chosen.append(cell)
        return chosen


def draw(found: Mapping[str, Any], coverages: Sequence[AnyCoverage], transposed: bool) -> str:
    """Draw the findings of `Explanation.to_dict`, on the last two of the axes."""
    canvas = Canvas()
    canvas.add("title", wording.title(found))
    canvas.text(MARGIN, MARGIN + 10, wording.title(found), font_size=14, font_weight="bold")
    top = MARGIN + 10 + LINE
    for line in _captions(found, transposed):
        canvas.text(MARGIN, top, line, fill=FAINT)
        top += LINE

    shown, left = list(coverages[-2:]), float(MARGIN)
    if transposed:
        inputs = [Coverage(Axis(coverage.name, coverage.output_size, 1)) for coverage in shown]
        left, _ = _grid(canvas, left, top, "input", [Ruler.of(c, 9) for c in inputs], plain=True)
    heading = "output" if transposed else "input"
    _, kinds = _grid(canvas, left, top, heading, [Ruler.of(coverage) for coverage in shown])
    _legend(canvas, kinds, transposed)
    return canvas.document()


def _captions(found: Mapping[str, Any], transposed: bool) -> list[str]:
    lines = []
    for axis in found["axes"][-2:]:
        text = f"window {axis['window']}, stride {axis['stride']}, dilation {axis['dilation']}, "
        text += f"{'cropped' if transposed else 'padding'} {axis['padding']}"
        text += f", last window back by {axis['shift']}" * bool(axis["shift"])
        text = text if axis["stride"] else f"bins of up to {axis['window']}"
        lines.append(f"{axis['name']}: {axis['input_size']} -> {axis['output_size']}, {text}")
    if len(found["axes"]) > 2:
        hidden = ", ".join([axis["name"] for axis in found["axes"][:-2]])
        lines.append(f"Not drawn, and not in the counts: {hidden}")
    if found["checkerboard"]:
        lines.append("The overlap is uneven, which makes a checkerboard.")
    return lines


def _grid(
    canvas: Canvas, left: float, top: float, heading: str, rulers: list[Ruler], plain: bool = False
) -> tuple[float, set[str]]:
    """Draw a grid, and return where the next may start and the kinds of cell in this one."""
    names = " by ".join([ruler.coverage.name for ruler in rulers])
    canvas.text(left, top + 8, f"{heading} ({names})", font_weight="bold")
    columns, flat = rulers[-1], len(rulers) == 1
    rows = Ruler.of(Coverage(Axis("", 1, 1))) if flat else rulers[0]
    x0 = left + (0 if flat else len(str(rows.coverage.size)) * 6 + 6)
    y0 = top + 8 + LINE + 4
    small = {"font_size": 9, "fill": FAINT}
    for x, place in columns.labelled(len(str(columns.coverage.size)) * 6 + 4):
        canvas.text(x0 + x + CELL / 2, y0 - 5, str(place), text_anchor="middle", **small)
    for y, place in [] if flat else rows.labelled(CELL):
        canvas.text(x0 - 5, y0 + y + 14, str(place), text_anchor="end", **small)

    kinds = _cells(canvas, x0, y0, rows, columns, plain)
    gaps = [(x, y, 4, 0) for x in columns.gaps() for y, _ in rows.cells()]
    gaps += [(x, y, 0, 4) for y in rows.gaps() for x, _ in columns.cells()]
    for x, y, dx, dy in gaps:
        for i in (-1, 0, 1):
            centre = {"cx": x0 + x + CELL / 2 + i * dx, "cy": y0 + y + CELL / 2 + i * dy}
            canvas.add("circle", **centre, r=0.9, fill=FAINT)  # type: ignore[arg-type]
    _window(canvas, x0, y0, rows, columns, first=True)
    _window(canvas, x0, y0, rows, columns, first=False)
    return max(x0 + len(columns.places) * CELL, left + 110) + 2 * CELL, kinds


def _cells(
    canvas: Canvas, x0: float, y0: float, rows: Ruler, columns: Ruler, plain: bool
) -> set[str]:
    most, kinds = rows.coverage.overlap[1] * columns.coverage.overlap[1], set()
    for y, row in rows.cells():
        for x, column in columns.cells():
            pairs, count = [(rows.coverage, row), (columns.coverage, column)], 0
            if any(place >= coverage.padded_stop for coverage, place in pairs):
                kind = "overhang"
            elif not all(0 <= place < coverage.size for coverage, place in pairs):
                kind = "padding"
            else:
                count = rows.coverage.taps(row) * columns.coverage.taps(column)
                kind = "plain" if plain else "read" if count else "unread"
            kinds.add(kind)
            style = STYLES.get(kind) or {"fill": _shade(count / most), "stroke": "#ffffff"}
            canvas.box(x0 + x + 1, y0 + y + 1, CELL - 2, CELL - 2, class_=kind, **style)
            if kind in ("read", "unread"):
                label = str(count) if count < 1000 else f"1e{len(str(count)) - 1}+"
                size = {"font_size": 10 if len(label) < 4 else 7, "text_anchor": "middle"}
                canvas.text(x0 + x + CELL / 2, y0 + y + 14.5, label, **size)
    return kinds


def _shade(share: float) -> str:
    return "#" + "".join([f"{round(a + (b - a) * share):02x}" for a, b in zip(PALEST, DEEPEST)])


def _window(canvas: Canvas, x0: float, y0: float, rows: Ruler, columns: Ruler, first: bool) -> None:
    """Outline the first or last window, and mark its taps if it has gaps."""
    down, across = [
        r.coverage.window(0 if first else r.coverage.output_size - 1) for r in (rows, columns)
    ]
    (y, height), (x, width) = rows.extent(down), columns.extent(across)
    # The last is drawn a little smaller, so that both show where they coincide.
    colour, inset, name = (FIRST, 0, "first-window") if first else (LAST, 2, "last-window")
    box = x0 + x + inset, y0 + y + inset, width - 2 * inset, height - 2 * inset
    canvas.box(*box, class_=name, fill="none", stroke=colour, stroke_width=2.5, rx=3)
    if down.step > 1 or across.step > 1:
        corner = 5.5 if first else CELL - 5.5
        for y in [offset for offset, place in rows.cells() if place in down]:
            for x in [offset for offset, place in columns.cells() if place in across]:
                canvas.add("circle", cx=x0 + x + corner, cy=y0 + y + corner, r=2.2, fill=colour)


def _legend(canvas: Canvas, kinds: set[str], transposed: bool) -> None:
    outline = {"fill": "none", "stroke_width": 2.5}
    words = {
        "read": "terms added into each output" if transposed else "taps on each element",
        "unread": "gets no term" if transposed else "unread",
        "padding": "cropped padding" if transposed else "padding",
        "overhang": "overhang of ceil",
    }
    entries: list[tuple[str, Mapping[str, Any]]] = [
        ("first window", {"stroke": FIRST, **outline}),
        ("last window", {"stroke": LAST, **outline}),
    ]
    for kind, text in words.items():
        if kind in kinds:
            entries.append((text, STYLES.get(kind) or {"fill": _shade(0.7)}))
    x, y, right = float(MARGIN), canvas.height + LINE, max(canvas.width, 420)
    for text, style in entries:
        width = 18 + len(text) * LETTER
        if x + width > right:
            x, y = MARGIN, y + LINE + 2
        canvas.box(x, y, 12, 12, **style)
        canvas.text(x + 18, y + 10, text)
        x += width + 10
