"""Text files are read and written in a stated encoding, since Windows's default is not UTF-8."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def lacks_encoding(call):
    name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
    keywords = {each.arg: each.value for each in call.keywords}
    if "encoding" in keywords:
        return False
    if name == "open" and isinstance(call.func, ast.Name):
        mode = call.args[1] if len(call.args) > 1 else keywords.get("mode")
        return "b" not in getattr(mode, "value", "r")
    return len(call.args) == {"read_text": 0, "write_text": 1}.get(name)


def lines_without_encoding(source):
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    return [call.lineno for call in calls if lacks_encoding(call)]


def test_the_check_tells_text_from_bytes():
    source = "open(a)\nopen(a, 'rb')\na.read_text()\na.read_text('utf-8')\na.write_text(b)"
    assert lines_without_encoding(source) == [1, 3, 5]


@pytest.mark.parametrize("folder", ["src", "tests", "benchmarks", "examples"])
def test_every_text_file_is_opened_with_an_encoding(folder):
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for path in (ROOT / folder).rglob("*.py")
        for line in lines_without_encoding(path.read_text(encoding="utf-8"))
    ]
    assert not found
