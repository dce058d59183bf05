"""Results as text: a line for each row as it ends, and whole tables, plain or in Markdown."""

from .results import Ratio, Result


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def _cells(result: Result) -> dict[str, str]:
    """Map each column's heading to this result's entry."""
    verdict = " (missed)" if result.missed else ""
    if isinstance(result, Ratio):
        peers = [f"{name} {_number(1e3 * time)}" for name, time in result.best_forms.items()]
        return {
            "work": result.name,
            "ratio": f"{result.ratio:.2f}",
            "target": f"{result.target:.2g}{verdict}" if result.target else "",
            "of limit": f"{result.limit / result.transom:.0%}" if result.limit else "",
            "Transom, ms": _number(1e3 * result.transom),
            "peers, ms": "; ".join(peers),
        }
    bounds = [("at least", result.at_least), ("at most", result.at_most)]
    target = ", ".join(f"{words} {bound:.4g}" for words, bound in bounds if bound is not None)
    return {
        "cost": result.name,
        "measured": f"{_number(result.value)} {result.unit}",
        "target": target + verdict,
    }


def line(result: Result) -> str:
    """Say one result in one line."""
    _, *figures = _cells(result).items()
    return f"{result.name}: " + " | ".join(f"{key} {cell}" for key, cell in figures if cell)


def _table(rows: list[dict[str, str]], markdown: bool) -> str:
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    grid = [headings, *([row[heading] for heading in headings] for row in rows)]
    if markdown:
        grid.insert(1, ["---"] * len(headings))
        return "\n".join(f"| {' | '.join(cells)} |" for cells in grid)
    widths = [max(map(len, column)) for column in zip(*grid)]
    grid.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in grid)


def document(tables: dict[str, list[Result]], markdown: bool) -> str:
    """Lay out each titled table, then the machine and the libraries' versions."""
    blocks = []
    for title, results in tables.items():
        blocks.append(f"## {title}" if markdown else f"\n{title}")
        for kind in dict.fromkeys(map(type, results)):
            blocks.append(_table([_cells(r) for r in results if type(r) is kind], markdown))
    everything = [result for results in tables.values() for result in results]
    if everything:
        machines = sorted({result.machine for result in everything})
        versions = sorted({version for result in everything for version in result.versions})
        blocks.append(f"Measured on {' and on '.join(machines)}; {', '.join(versions)}.")
    return "\n\n".join(blocks)
