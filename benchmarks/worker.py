"""Run a table's rows in a process of their own."""

import multiprocessing
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from . import THREADS, report, results
from .tables import TABLES
from .timing import FULL, QUICK

# Libraries read these as they load, which is one reason why each table has its own process.
ENVIRONMENT = {
    "TRANSOM_NUM_THREADS": str(THREADS),
    "NUMBA_NUM_THREADS": str(THREADS),
    "OMP_NUM_THREADS": str(THREADS),
    "OPENBLAS_NUM_THREADS": str(THREADS),
    "MKL_NUM_THREADS": str(THREADS),
    "TF_NUM_INTRAOP_THREADS": str(THREADS),
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "CI": "true",  # Turns OpenVINO's telemetry off.
}
# These would hold NumPy's BLAS to an older CPU's code, and flatter Transom.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def measure_table(table: str, names: list[str], quick: bool) -> tuple[list[results.Result], int]:
    """Measure these rows in this process. Return their results and how many rows failed."""
    if table != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    rows = TABLES[table].rows()
    measured = []
    for name in names:
        try:
            result = rows[name].measure(QUICK if quick else FULL)
        except Exception:
            print(f"{name}: FAILED\n{traceback.format_exc()}", file=sys.stderr)
            if not quick:
                results.forget(table, name)
            continue
        measured.append(result)
        print(report.line(result), file=sys.stderr, flush=True)
        if not quick:
            results.save(table, result)
    return measured, len(names) - len(measured)


def measure_apart(table: str, names: list[str], quick: bool) -> tuple[list[results.Result], int]:
    """Run `measure_table` in a new process, free of the other tables' threads and heap."""
    os.environ.update(ENVIRONMENT)
    for variable in HANDICAPS:
        os.environ.pop(variable, None)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(measure_table, table, names, quick).result()
        except BrokenProcessPool:
            print(f"The process of table {table!r} crashed.", file=sys.stderr)
            return [], len(names)
