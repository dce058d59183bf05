"""What a row's measurement gives, and the JSON files that keep it."""

import json
import os
import platform
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

from . import THREADS

FOLDER = Path(__file__).parent.parent / "build" / "benchmarks"

#: Modules whose versions go on record when a table has loaded them.
LIBRARIES = (
    "numpy",
    "numba",
    "torch",
    "triton",
    "tensorflow",
    "jax",
    "keras",
    "onnxruntime",
    "openvino",
    "cv2",
    "scipy",
    "bottleneck",
    "numbagg",
)


def describe_machine() -> str:
    cpu = platform.processor() or platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        lines = (line.partition(":") for line in cpuinfo.read_text("utf-8").splitlines())
        facts = {key.strip(): value.strip() for key, _, value in lines}
        vectors = [name for name in ("avx512f", "avx2") if name in facts.get("flags", "").split()]
        cpu = ", ".join([facts.get("model name", cpu), *vectors[:1]])
    return f"{cpu}, {THREADS} threads on {os.cpu_count()} CPUs, Python {platform.python_version()}"


def loaded_versions() -> list[str]:
    return [f"{name} {sys.modules[name].__version__}" for name in LIBRARIES if name in sys.modules]


@dataclass(frozen=True)
class Measured:
    """What every result records: the row's name and where it ran."""

    name: str
    machine: str = field(default_factory=describe_machine, kw_only=True)
    versions: list[str] = field(default_factory=loaded_versions, kw_only=True)


@dataclass(frozen=True)
class Ratio(Measured):
    """A comparison's times, in seconds."""

    transom: float
    peers: dict[str, float]
    target: float | None
    limit: float | None
    #: The share of the limit at which the row has met its target, whatever its ratio.
    enough: float | None = None

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.transom

    @property
    def missed(self) -> bool:
        near_limit = self.enough is not None and self.limit / self.transom >= self.enough
        return self.target is not None and self.ratio < self.target and not near_limit

    @property
    def best_forms(self) -> dict[str, float]:
        """Each peer's time in its best form, fastest peer first."""
        best = {}
        for form in sorted(self.peers, key=self.peers.get):
            best.setdefault(form.partition(" (")[0], form)
        return {form: self.peers[form] for form in best.values()}


@dataclass(frozen=True)
class Figure(Measured):
    """A cost's value and bounds."""

    value: float
    unit: str
    at_most: float | None
    at_least: float | None

    @property
    def missed(self) -> bool:
        too_high = self.at_most is not None and self.value > self.at_most
        return too_high or (self.at_least is not None and self.value < self.at_least)


Result = Ratio | Figure


def _read(table: str) -> dict[str, dict]:
    path = FOLDER / f"{table}.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def _write(table: str, records: dict[str, dict]) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    draft = FOLDER / f"{table}.draft"
    draft.write_text(json.dumps(records, indent=1), "utf-8")
    draft.replace(FOLDER / f"{table}.json")


def save(table: str, result: Result) -> None:
    """Replace one row's record and keep the others."""
    _write(table, _read(table) | {result.name: asdict(result)})


def forget(table: str, name: str) -> None:
    """Drop the record of a row that has failed, so that no report shows its old figure."""
    _write(table, {row: record for row, record in _read(table).items() if row != name})


def load(table: str, names: list[str]) -> list[Result]:
    """Return the saved results of those rows that have one."""
    saved = _read(table)
    records = [saved[name] for name in names if name in saved]
    return [(Ratio if "peers" in record else Figure)(**record) for record in records]
