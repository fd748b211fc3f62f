"""Draws the README's chart from the JSON of `compare.py`.

Usage: python benches/chart.py results.json > docs/speed.svg
"""

import json
import math
import sys
from pathlib import Path

#: A case, its peer, and the words for both.
ROWS = [
    ("bert-b1", "cuda", "BERT-base 1×128", "CUDA eager"),
    ("resnet50-b1", "cuda", "ResNet-50, 1 image", "CUDA eager"),
    ("resnet50-b16", "cuda", "ResNet-50, 16 images", "CUDA eager"),
    ("bert-b16", "cuda", "BERT-base 16×128", "CUDA eager"),
    ("matmul-square", "cuda", "matmul 4096³", "cuBLAS"),
    ("matmul-square-f16", "cuda", "matmul 4096³, float16", "cuBLAS"),
    ("bert-b1-host", "ort-plain", "BERT-base 1×128", "ONNX Runtime WebGPU"),
    ("bert-b1-host", "onnxruntime", "BERT-base 1×128", "the same, tuned"),
    ("resnet50-b1-host", "onnxruntime", "ResNet-50, 1 image", "the same, tuned"),
    ("first-call", "inductor", "BERT-base's first call", "Inductor"),
    ("qwen-f16", "inductor", "Qwen2.5-0.5B, float16", "Inductor, CUDA graphs"),
]
WIDTH, TOP, ROW_HEIGHT = 760, 56, 26
#: Where a ratio of 1 lies, and how far a doubling takes a bar.
EVEN, DOUBLING = 470, 64


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{words}</text>'


def bar(top: int, work: str, peer: str, ratio: float) -> list[str]:
    end, baseline, is_faster = EVEN + DOUBLING * math.log2(ratio), top + 14, ratio >= 1
    return [
        text(16, baseline, work),
        text(176, baseline, peer, 'fill="#59636e"'),
        f'<rect x="{min(end, EVEN):.0f}" y="{top}" width="{abs(end - EVEN):.0f}" height="18" '
        f'fill="{"#1f6feb" if is_faster else "#bc6c25"}"/>',
        text(max(end, EVEN) + 6, baseline, f"{ratio:.2f}×"),
    ]


def main() -> None:
    report = json.loads(Path(sys.argv[1]).read_text())
    adapter = report["setup"]["webgpu"].partition(",")[0]
    parts = [
        text(16, 24, f"Our speed over the peer's, on an {adapter}", 'font-weight="bold"'),
        text(EVEN - 8, TOP - 10, "slower", 'fill="#59636e" text-anchor="end"'),
        text(EVEN + 8, TOP - 10, "faster (log scale)", 'fill="#59636e"'),
    ]
    for number, (case, peer, *words) in enumerate(ROWS):
        results = report["cases"][case]["peers"]
        ratio = results[peer]["seconds"] / results["webgpu"]["seconds"]
        parts += bar(TOP + number * ROW_HEIGHT, *words, ratio)
    height = TOP + len(ROWS) * ROW_HEIGHT + 8
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        *parts,
        f'<path d="M{EVEN} {TOP - 22}V{height - 10}" stroke="#1f2328"/>',
        "</svg>",
        sep="\n",
    )


if __name__ == "__main__":
    main()
