"""The census: three passes of 72 layers, drawn with the seed in `CENSUS_SEED`, beside PyTorch."""

import os
from dataclasses import replace
from functools import partial
from itertools import chain
from statistics import geometric_mean, mean

from .. import census
from ..results import Figure, Ratio
from ..rows import Comparison
from ..timing import Effort


class _Brief(Comparison):
    """One of hundreds of rows, which are summed up and so need less time each."""

    def measure(self, effort: Effort) -> Ratio:
        return super().measure(replace(effort, rounds=min(effort.rounds, 5), turn_seconds=0.01))


ROWS = [
    _Brief(f"{layer}: {which}", partial(census.contest, layer, which))
    for layer in census.draw(int(os.environ.get("CENSUS_SEED", "0")))
    for which in census.PASSES
]


def sorted_out(results: list[Ratio]) -> dict[str, dict[str, list[float]]]:
    """The ratios of each kind of layer, pass by pass."""
    ratios = {}
    for result in results:
        kind, which = result.name.partition(",")[0], result.name.rpartition(": ")[2]
        ratios.setdefault(kind, {}).setdefault(which, []).append(result.ratio)
    return ratios


def summary(results: list[Ratio]) -> list[Figure]:
    where = {"machine": results[0].machine, "versions": results[0].versions}
    kinds, ratios = sorted_out(results), [result.ratio for result in results]
    passes = {
        which: [ratio for kind in kinds.values() for ratio in kind.get(which, [])]
        for which in census.PASSES
    }
    rows = [
        *[
            (f"geometric mean, {which}", geometric_mean(found), "x", None, 1.7)
            for which, found in passes.items()
            if found
        ],
        (
            f"share of the {len(ratios)} calls under 0.9",
            100 * mean(r < 0.9 for r in ratios),
            "%",
            5,
            None,
        ),
        ("worst call", min(ratios), "x", None, 0.6),
        *[
            (
                f"geometric mean, {kind} layers",
                geometric_mean(chain(*found.values())),
                "x",
                None,
                None,
            )
            for kind, found in kinds.items()
        ],
    ]
    return [Figure(*row, **where) for row in rows]
