"""The README and the pages under docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
#: `tests/libraries` runs the code of these.
GUIDES = sorted(f"docs/libraries/{page.name}" for page in (ROOT / "docs/libraries").glob("*.md"))


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def code_blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text_of(page))
