"""The code of the README and of each page, run as a reader would run it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import pm_copula as pmc
from pm_copula._compat import major_version

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def text(page):
    return page.read_text(encoding="utf-8")


def code(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE))


def pictures(page):
    links = re.findall(r"!\[[^\]]*\]\(([^)\s]+)\)", text(page))
    return {(page.parent / link).resolve() for link in links}


PAGES = [page for page in (ROOT / "README.md", *sorted(DOCS.rglob("*.md"))) if code(page)]
LONG = {"crashes"}


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.long] * (page.stem in LONG)) for page in PAGES],
    ids=lambda page: page.name,
)
def test_a_page_runs_and_shows_what_it_saves(page, tmp_path, request):
    if "PM_COPULA_DATA" in code(page):
        request.getfixturevalue("shared")
    if "az.plot_ppc_dist" in code(page) and major_version("arviz") < 1:
        pytest.xfail("the page uses the plots of ArviZ 1")
    script = tmp_path / "page.py"
    script.write_text(code(page), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=os.environ | {"MPLBACKEND": "Agg", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    for saved in tmp_path.glob("*.png"):
        kept = (DOCS / "img" / saved.name).resolve()
        assert kept in pictures(page), f"{page.name} does not show {saved.name}"
        assert kept.is_file(), f"docs/img lacks {saved.name}"
        assert plt.imread(saved)[..., :3].std() > 0.05, f"{saved.name} is blank"


def test_the_index_links_to_every_page():
    linked = set(re.findall(r"\]\(([\w/]+\.md)\)", text(DOCS / "index.md")))
    pages = {page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md")}
    assert linked == pages - {"index.md"}


def test_refreshing_a_page_replaces_its_outputs(tmp_path):
    def block(source, output=None):
        shown = f'\n```text title="Output"\n{output}\n```\n' if output else ""
        return f"```python\n{source}\n```\n{shown}\n"

    prose = "```text\nnot an output\n```\n"
    page = tmp_path / "page.md"
    page.write_text(block("x = 6", "old") + block("print(x)", "5") + block("print(7 * x)") + prose)
    subprocess.run([sys.executable, DOCS / "refresh.py", page], check=True)
    assert (
        text(page) == block("x = 6") + block("print(x)", "6") + block("print(7 * x)", "42") + prose
    )


def test_the_reference_has_every_public_name():
    listed = set(re.findall(r"^::: pm_copula\.(\w+)$", text(DOCS / "api.md"), re.MULTILINE))
    assert listed == set(pmc.__all__)
