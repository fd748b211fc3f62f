"""Draws the README's chart from the JSON of `wide.py`: the models, and beside them the kernels.

Usage: python benches/chart.py wide.json > docs/speed.svg
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

#: The groups of each column, with their headings.
COLUMNS = [
    {"inference": "Inference", "training": "Training steps", "latency": "Batch 1"},
    {"matmul": "Matrix products", "attention": "Attention", "convolution": "Convolution"},
    {"ops": "Other ops", "linalg": "Linear algebra"},
]
COLUMN_WIDTH, TOP, ROW_HEIGHT = 330, 44, 18
#: Where in a column a ratio of 1 lies, and how far a doubling takes a bar.
EVEN, DOUBLING = 225, 26
GREY = 'fill="#59636e"'


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def bar(left: int, top: int, name: str, ratio: float) -> list[str]:
    even, baseline = left + EVEN, top + 11
    end = even + DOUBLING * math.log2(ratio)
    return [
        text(left + 16, baseline, name, GREY),
        f'<rect x="{min(end, even):.0f}" y="{top}" width="{max(abs(end - even), 1):.0f}" '
        f'height="13" fill="{"#1f6feb" if ratio >= 1 else "#bc6c25"}"/>',
        text(max(end, even) + 4, baseline, f"{ratio:.2f}"),
    ]


def ratios(cases: dict[str, Any], group: str) -> list[tuple[float, str]]:
    """CUDA's time over ours for each row that both finished, the best first."""
    found = []
    for name, case in cases.items():
        cuda, ours = (case["peers"].get(peer, {}).get("seconds") for peer in ("cuda", "webgpu"))
        if case["group"] == group and cuda and ours:
            found.append((cuda / ours, name))
    return sorted(found, reverse=True)


def main() -> None:
    report = json.loads(Path(sys.argv[1]).read_text())
    adapter = report["setup"]["webgpu"].partition(",")[0]
    title = f"Our speed over CUDA eager's on an {adapter}, on a log scale"
    parts, height = [text(16, 24, title, 'font-size="14" font-weight="bold"')], 0
    for number, groups in enumerate(COLUMNS):
        left, top = number * COLUMN_WIDTH, TOP
        for group, heading in groups.items():
            parts.append(text(left + 16, top + 11, heading, 'font-weight="bold"'))
            for ratio, name in ratios(report["cases"], group):
                top += ROW_HEIGHT
                parts += bar(left, top, name, ratio)
            top += ROW_HEIGHT + 8
        height = max(height, top)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{COLUMN_WIDTH * len(COLUMNS)}" '
        f'height="{height}" font-family="sans-serif" font-size="12" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        *parts,
        "</svg>",
        sep="\n",
    )


if __name__ == "__main__":
    main()
