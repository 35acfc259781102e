"""The manual lists exactly the public names, and its links lead somewhere."""

import re
from pathlib import Path

import kfjax

ROOT = Path(__file__).parents[1]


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
