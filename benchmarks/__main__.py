"""Time Transom beside its peers, print the tables and draw the chart."""

import argparse
import sys
from pathlib import Path

from . import chart, report, results
from .tables import TABLES, layers
from .worker import measure_apart


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--tables",
        nargs="+",
        choices=TABLES,
        default=[name for name, table in TABLES.items() if not table.opt_in],
        help="the tables to run (default: %(default)s)",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        metavar="SUBSTRING",
        help="only the rows whose name holds one of these, in any letter case",
    )
    parser.add_argument("--quick", action="store_true", help="few rounds; nothing is saved")
    parser.add_argument("--list", action="store_true", help="print the rows' names and stop")
    parser.add_argument("--saved", action="store_true", help="time nothing: show saved results")
    parser.add_argument("--markdown", action="store_true", help="print the tables as Markdown")
    parser.add_argument(
        "--chart",
        type=Path,
        default=results.FOLDER / "chart.png",
        help="where to draw the chart, as .png or .svg; the census's goes beside it (%(default)s)",
    )
    parser.add_argument("--no-chart", action="store_true", help="draw no chart")
    return parser.parse_args()


def select_rows(table: str, substrings: list[str] | None) -> list[str]:
    """Name the table's rows that `--only` lets through."""
    wanted = [substring.lower() for substring in substrings or [""]]
    return [name for name in TABLES[table].rows() if any(s in name.lower() for s in wanted)]


def main() -> int:
    options = parse_arguments()
    selected = {
        table: names for table in options.tables if (names := select_rows(table, options.only))
    }
    if not selected:
        sys.exit(f"No row's name holds any of {options.only}. `--list` prints the names.")
    if options.list:
        for table, names in selected.items():
            print(*(f"{table}: {name}" for name in names), sep="\n")
        return 0

    tables, failures = {}, 0
    for table, names in selected.items():
        if options.saved:
            measured = results.load(table, names)
        else:
            measured, failed = measure_apart(table, names, options.quick)
            failures += failed
        if measured and table == "census":
            if not options.quick:
                path = options.chart.with_stem("census")
                chart.draw_census(layers.sorted_out(measured), path)
                print(f"Chart: {path}", file=sys.stderr)
            measured = layers.summary(measured)
        if measured:
            tables[TABLES[table].title] = measured
    if options.saved and not tables:
        sys.exit(f"{results.FOLDER} holds no results for these rows. Run without `--saved`.")

    if options.markdown or not options.quick:
        print(report.document(tables, markdown=options.markdown))
    if not (options.quick or options.no_chart) and chart.draw(tables, options.chart):
        print(f"Chart: {options.chart}", file=sys.stderr)
    if failures:
        print(f"{failures} of the rows failed.", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
