"""The manual's code runs, and what it names exists. `test_browser.py` runs its JavaScript."""

import re

import pytest

from support.helpers import succeeds
from support.manual import GUIDES, PAGES, ROOT, code_blocks, excerpts, text_of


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


def normalized(code):
    """Without its layout, or the numbers in generated names, which most changes shift."""
    return re.sub(r"\b([nqv]|start)\d+\b", r"\1", " ".join(code.split()))


@pytest.mark.no_gpu
def test_the_excerpts_are_in_their_files():
    found = [(page, *excerpt) for page in PAGES for excerpt in excerpts(page)]
    assert len(found) >= 10
    for page, file, block in found:
        rest = normalized(text_of(file))
        for part in block.split("// …"):
            _, is_found, rest = rest.partition(normalized(part))
            assert is_found, f"{page} quotes what {file} lacks: {part}"
    assert not [page for page in PAGES if code_blocks(page, "rust") or code_blocks(page, "wgsl")]


@pytest.mark.no_gpu
def test_the_linear_layer_gets_the_schedules_that_its_page_names():
    snapshots = (ROOT / "tests/shaders/snapshots").glob("*.txt")
    text = "".join(file.read_text("utf-8") for file in snapshots)
    named = re.findall(r"`(GEMM: .*)`", text_of("docs/internals/linear-layer.md"))
    assert set(named) == set(re.findall("linear_gelu_bf16: (.*)", text))


def anchors(file):
    headings = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.no_gpu
@pytest.mark.parametrize("page", [*PAGES, *GUIDES, "CHANGELOG.md"])
def test_links_scripts_and_make_targets_exist(page):
    text = text_of(page)
    # A quote before the bracket is code, as in `model["name"](x)`.
    for link, anchor in re.findall(r'(?<!")\]\((?!https:)([^)#]*)#?([^)]*)\)', text):
        file = (ROOT / page).parent / link if link else ROOT / page
        assert file.exists(), link
        assert not anchor or anchor in anchors(file), f"{link}#{anchor}"
    for path in re.findall(r"\b(?<!/)(?:benches|examples|python|rust|tests)/[\w/.-]*\w", text):
        assert (ROOT / path).exists(), path
    # Other files are named by the ends of their paths.
    for end in re.findall(r"`([\w/]+\.(?:py|rs))`", text):
        assert [*ROOT.glob(end), *ROOT.glob(f"python/**/{end}"), *ROOT.glob(f"rust/**/{end}")], end
    targets = re.search(r"(?s)\.PHONY:(.*?)\n\n", text_of("Makefile"))[1].split()
    for target in re.findall(r"(?m)(?:^|`)make ([\w-]+)", text):
        assert target in targets


@pytest.mark.no_gpu
def test_the_index_lists_every_page():
    listed = {f"docs/{link}" for link in re.findall(r"\]\((.*?)\)", text_of("docs/README.md"))}
    assert set(PAGES) - listed == {"README.md", "docs/README.md"}
