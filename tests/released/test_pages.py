"""Programs that follow the first release's manual still run.

Each `.txt` file holds one page's `python` blocks, verbatim, from commit da9a557. Do not edit them: where
CHANGELOG.md lists a break that a page meets, put its upgrade step in `UPGRADES`.
"""

import shutil
from pathlib import Path

import pytest

from tests.test_manual import ROOT, code, run

pytestmark = pytest.mark.manual

# By page, pairs of the released code and what CHANGELOG.md says to write. No page needs one.
UPGRADES: dict[str, list[tuple[str, str]]] = {}


@pytest.mark.parametrize("page", sorted(Path(__file__).parent.glob("*.txt")), ids=lambda path: path.stem)
def test_released_page(page, tmp_path, request):
    program = page.read_text("utf-8")
    for old, new in UPGRADES.get(page.stem, []):
        assert program.count(old) == 1, old
        program = program.replace(old, new)

    current = ROOT / ("README.md" if page.stem == "README" else f"docs/{page.stem}.md")
    if current.exists() and code(current) == program:
        pytest.skip("the current page has the same code, and test_manual.py runs it")

    if "kf.datasets." in program:  # a filled cache keeps the test off the network
        for file in request.getfixturevalue("shared").glob("data/*.csv"):
            shutil.copy(file, tmp_path)
    (tmp_path / "page.py").write_text(program, "utf-8")
    run(tmp_path, "page.py")
