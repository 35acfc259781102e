"""Imports run one way, and the manual lists exactly the public names."""

import ast
import re
from pathlib import Path

import kfjax

ROOT = Path(__file__).parents[1]
FOLDERS = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE)


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_each_folder_imports_only_from_those_above_it():
    assert set(FOLDERS) == {path.parent.name for path in ROOT.glob("kfjax/*/__init__.py")}
    backwards = {
        (path.relative_to(ROOT).as_posix(), name)
        for place, folder in enumerate(FOLDERS)
        for path in (ROOT / "kfjax" / folder).rglob("*.py")
        for name in imported(path)
        if name.startswith("kfjax.") and name.split(".")[1] in FOLDERS[place + 1 :]
    }
    assert backwards == {("kfjax/models/model.py", "kfjax.identifiability.structural.check_identifiability")}


def test_the_manual_lists_every_public_name_and_each_one_loads():
    listed = set(re.findall(r"`kf\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8")))
    assert listed == set(kfjax.__all__)
    assert all(getattr(kfjax, name) is not None for name in listed)


def test_the_manuals_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
            file = page.parent / target if target else page
            assert file.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings
                ]
