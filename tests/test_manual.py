"""The manual's code runs, and what it names exists. `test_browser.py` runs its JavaScript."""

import re

import pytest

from support.helpers import succeeds
from support.manual import GUIDES, PAGES, ROOT, code_blocks, text_of


def test_the_python_blocks_run(tmp_path):
    blocks = [(page, block) for page in PAGES for block in code_blocks(page, "python")]
    assert len(blocks) >= 5
    # One of them registers the device, so they get a process of their own.
    succeeds(
        f"""
        import os
        os.chdir({str(tmp_path)!r})
        for page, block in {blocks!r}:
            exec(compile(block, page, "exec"), {{}})
        """
    )


def test_the_rust_blocks_are_lines_of_the_source():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "rust").rglob("*.rs"))
    blocks = [block for page in PAGES for block in code_blocks(page, "rust")]
    assert blocks
    for block in blocks:
        assert " ".join(block.split()) in " ".join(source.split())


@pytest.mark.parametrize("page", PAGES + GUIDES)
def test_links_scripts_and_make_targets_exist(page):
    text = text_of(page)
    for link in re.findall(r"\]\((?!https:)([^)#]+)", text):
        assert (ROOT / page).parent.joinpath(link).exists(), link
    for path in re.findall(r"\b(?<!/)(?:benches|examples|rust|tests)/[\w/.-]*\w", text):
        assert (ROOT / path).exists(), path
    targets = re.search(r"(?s)\.PHONY:(.*?)\n\.", text_of("Makefile"))[1].split()
    for target in re.findall(r"(?m)(?:^|`)make ([\w-]+)", text):
        assert target in targets
