import shutil

import pytest

from transom import kernels
from transom.kernels.cpu.compiler import units


@pytest.fixture
def filled_cache(tmp_path):
    for name in ("patches", "run", "work"):
        units.load(units.Unit(name))
    return shutil.copytree(kernels.cache_folder(), tmp_path / "cache")
