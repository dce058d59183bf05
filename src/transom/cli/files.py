"""Writing a command's output, never over an existing file."""

from pathlib import Path

from transom.cli.errors import CommandError


def write_new(path: Path, content: bytes, option: str) -> None:
    """Create the file, whose path the user can change with `option`."""
    try:
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise CommandError(
            f"cannot write {str(path)!r}: {error.strerror}. Give {option} another, new file."
        ) from error
