"""The README and the pages under docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_DOCS = sorted(page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md"))
#: `tests/libraries` runs the code of these.
GUIDES = [page for page in _DOCS if page.startswith("docs/guides/libraries/")]
PAGES = ["README.md", *(page for page in _DOCS if page not in GUIDES)]


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def code_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text_of(page))


def excerpts(page):
    """Each code block that names a file after its language, with that file."""
    return re.findall(r"(?ms)^```\w+ (\S+)\n(.*?)^```", text_of(page))
