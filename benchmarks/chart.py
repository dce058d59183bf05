"""The chart: a bar for each comparison, with a mark at its target."""

from pathlib import Path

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
    # On a logarithmic axis with bars that start at 1, a loss looks as large as the same win.
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    for place, row in enumerate(rows):
        axes.barh(place, row.ratio - 1, left=1, color=FASTER if row.ratio >= 1 else SLOWER)
        if row.target:
            axes.plot(row.target, place, "k|", markersize=12)
        end = (max(row.ratio, row.target or 1, 1), place)
        axes.annotate(f"{row.ratio:.2f}x", end, (5, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.use_sticky_edges = False
    axes.set_xmargin(0.12)
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
