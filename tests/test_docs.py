"""The Python blocks of each page run in order, and print what their comments say."""

import ast
import re
from pathlib import Path

import pytest

from pymc_mbml import limits

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in sorted((ROOT / "docs").glob("*.md")) if BLOCK.search(page.read_text("utf-8"))
]


def run(page, capsys):
    text, names = page.read_text("utf-8"), {"__name__": "page"}
    blocks = list(BLOCK.finditer(text))
    assert blocks
    for block in blocks:
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]  # keeps the line numbers
        for statement in ast.parse(source).body:
            capsys.readouterr()
            exec(compile(ast.Module([statement], []), str(page), "exec"), names)
            if claim := re.fullmatch(
                r"print\(.*\)  # (.*)", source.split("\n")[statement.lineno - 1]
            ):
                assert capsys.readouterr().out.strip() == claim[1]


def test_the_readme_runs(capsys):
    run(ROOT / "README.md", capsys)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_page_runs(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(page, capsys)


def test_the_links_of_the_readme_lead_to_files():
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / "README.md").read_text("utf-8"))
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_every_limit_is_listed_with_its_value():
    text = (ROOT / "docs" / "limits.md").read_text("utf-8")
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+) ", text, re.MULTILINE)
    listed = {name: int(value.replace(",", "")) for name, value in rows}
    assert listed == {name: value for name, value in vars(limits).items() if name.isupper()}
