"""Machine code on disk.

A file's name holds a digest of everything that its code depends on, so a stale one is never read.
Its content starts with a checksum, so a damaged one is noticed, and it is put in place by a rename,
so processes may fill the cache together.
"""

import contextlib
import errno
import hashlib
import os
import sys
from functools import cache
from pathlib import Path

from transom.kernels.cpu.target import target


def _folders() -> list[Path]:
    if chosen := os.environ.get("TRANSOM_CACHE_DIR"):
        return [Path(chosen)]
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "transom")]
    home = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    home = home or os.path.expanduser("~/.cache")
    beside = Path(__file__).parent / "__pycache__" / "compiled"
    return [Path(home, "transom"), beside] if os.path.isabs(home) else [beside]


def cache_folder() -> Path | None:
    """The folder that compiled kernels are written to, or `None` if none is writable."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            probe = _draft(folder)
            probe.touch()
            probe.unlink()
            return folder
    return None


def _draft(folder: Path) -> Path:
    # Not from `tempfile`, which on Windows tries 2**31 names in a folder that refuses them.
    return folder / f"{os.urandom(8).hex()}.tmp"


@cache
def _version() -> str:
    from importlib.metadata import version

    from llvmlite import __version__

    package = Path(__file__).parents[3]
    sources = sorted((package / "kernels" / "cpu").rglob("*.py"))
    sources += [package / "geometry" / "padding.py", package / "spec" / "epilogue.py"]
    facts = version("numba"), __version__, target()._replace(cache=0)
    digest = hashlib.sha256(repr(facts).encode())
    for source in sources:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(f"{name}-{_version()}".encode() + code).digest()


def read(name: str) -> bytes | None:
    for folder in _folders():
        with contextlib.suppress(OSError):
            content = (folder / f"{name}-{_version()}.bin").read_bytes()
            if content[:32] == _checksum(name, content[32:]):
                return content[32:]
    return None


def write(name: str, code: bytes) -> None:
    """Store the code, or raise `OSError`."""
    folder = cache_folder()
    if folder is None:
        raise PermissionError(errno.EACCES, "No cache folder is writable")
    draft = _draft(folder)
    try:
        draft.write_bytes(_checksum(name, code) + code)
        draft.replace(folder / f"{name}-{_version()}.bin")
    finally:
        draft.unlink(missing_ok=True)
