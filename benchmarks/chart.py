"""The charts: a bar for each comparison, with a mark at its target, and a dot for each layer."""

from pathlib import Path
from statistics import geometric_mean

from .results import Ratio, Result

FASTER, SLOWER = "#2a7ab0", "#d9822b"


def draw(tables: dict[str, list[Result]], path: Path) -> bool:
    """Draw a panel for each table that has comparisons. Return whether there was any."""
    ratios = {title: [r for r in rows if isinstance(r, Ratio)] for title, rows in tables.items()}
    panels = {title: rows for title, rows in ratios.items() if rows}
    if not panels:
        return False

    from matplotlib.figure import Figure

    heights = [len(rows) + 1 for rows in panels.values()]
    figure = Figure(figsize=(10, 1 + 0.27 * sum(heights)), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, rows) in zip(column, panels.items()):
        _draw_panel(axes, title, rows)
    column[-1].set_xlabel("fastest peer's time over Transom's (black marks are targets)")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
    return True


def _draw_panel(axes, title: str, rows: list[Ratio]) -> None:
    for place, row in enumerate(rows):
        axes.barh(place, row.ratio - 1, left=1, color=FASTER if row.ratio >= 1 else SLOWER)
        if row.target:
            axes.plot(row.target, place, "k|", markersize=12)
        end = (max(row.ratio, row.target or 1, 1), place)
        axes.annotate(f"{row.ratio:.2f}x", end, (5, 0), textcoords="offset points", va="center")
    _label(axes, title, [row.name for row in rows])


def draw_census(kinds: dict[str, dict[str, list[float]]], path: Path) -> None:
    """Draw a panel for each pass, with a row of dots for each kind of layer."""
    from matplotlib.figure import Figure

    passes = list(dict.fromkeys(which for kind in kinds.values() for which in kind))
    figure = Figure(figsize=(11, 1.2 + 0.36 * len(kinds)), layout="constrained")
    panels = figure.subplots(1, len(passes), sharex=True, sharey=True, squeeze=False)[0]
    for axes, which in zip(panels, passes):
        for place, kind in enumerate(kinds.values()):
            if ratios := kind.get(which):
                colors = [FASTER if ratio >= 1 else SLOWER for ratio in ratios]
                axes.scatter(ratios, [place] * len(ratios), 28, colors, alpha=0.7, linewidths=0)
                axes.plot(geometric_mean(ratios), place, "k|", markersize=14)
        _label(axes, which, list(kinds))
    figure.supxlabel(
        "PyTorch's time over Transom's (a dot is a layer, a black mark the geometric mean)",
        fontsize="medium",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def _label(axes, title: str, names: list[str]) -> None:
    # On a logarithmic axis around 1, a loss looks as large as the same win.
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.use_sticky_edges = False
    axes.set_xmargin(0.12)
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
