import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_routing_examples_of_the_library_page_run(policy_dir, tmp_path, monkeypatch, capsys):
    shutil.copytree(policy_dir, tmp_path / "policy")
    monkeypatch.chdir(tmp_path)
    page = (
        (ROOT / "docs" / "library.md").read_text(encoding="utf-8").partition("## Make the call")[0]
    )
    exec("".join(re.findall(r"```python\n(.*?)```", page, flags=re.S)), {})
    assert capsys.readouterr().out.startswith("cheap lrp:cheapest-above-floor")
