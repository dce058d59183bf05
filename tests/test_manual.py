"""Every code block of the README and the manual runs, and the pictures are current."""

import re
import shlex
from pathlib import Path

import pytest

from transom import cli

ROOT = Path(__file__).parents[1]
#: The tests of their topics run these, and check what they leave behind.
ELSEWHERE = ("porting.md", "large-data.md", "tutorial.md")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run(page):
    namespace = {"__name__": "manual"}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), namespace)
    return namespace


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p) and p.name not in ELSEWHERE], ids=lambda p: p.name
)
def test_the_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {"tr", "K", "layers", "curvature"} & set(run(page)), "the page never uses Transom"


@pytest.mark.parametrize(
    "command",
    [
        c
        for page in PAGES
        for c in re.findall(r"^\$ transom (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    ],
)
def test_the_commands_run(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert not cli.main(shlex.split(command, comments=True))
    assert capsys.readouterr().out


def test_the_pictures_are_what_explain_draws():
    namespace = run(ROOT / "docs" / "layouts.md")
    for name in ("valid", "same", "dilated", "shifted"):
        assert namespace[name].to_svg() == (ROOT / "docs" / "images" / f"{name}.svg").read_text(
            encoding="utf-8"
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
