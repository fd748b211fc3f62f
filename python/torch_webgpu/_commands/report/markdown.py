"""Writes a report's findings as Markdown, with nothing in it that names the user or the machine."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version

import torch

from .steps import Timing
from .survey import Findings

#: The settings that change what runs. None of them holds a path.
SETTINGS = [f"TORCH_WEBGPU_{name}" for name in ("ADAPTER", "AUTOTUNE", "LIMITS", "MEMORY_LIMIT")]
MOST_FAILURES = 30
LONGEST_MESSAGE = 300
#: A folder's name may have spaces, so this takes the rest of the line.
_PATH = re.compile(r"(?<![\w.)])(?:[A-Za-z]:|~)?[\\/](?=\S).*")


def without_paths(message: str) -> str:
    """The start of an error's message, on one line."""
    return " ".join(_PATH.sub("(a path)", message).split())[:LONGEST_MESSAGE]


def render(findings: Findings, environment: Mapping[str, str]) -> str:
    parts = ["## torch-webgpu report", _verdict(findings), _software(environment)]
    if findings.adapters:
        keys = ("name", "backend", "device_type", "driver")
        rows = [
            [*map(dict(each).get, keys), "yes" * each["selected"]] for each in findings.adapters
        ]
        parts.append(_table(["Adapter", "API", "Kind", "Driver", "In use"], rows))
    if findings.failures:
        shown = findings.failures[:MOST_FAILURES]
        rows = [[each.case, each.step, without_paths(each.problem)] for each in shown]
        parts += ["### Failures", _table(["Case", "Step or schedule", "What went wrong"], rows)]
    if findings.peaks:
        parts += ["### Speed", *_speed(findings.peaks, findings.timings)]
    if findings.target:
        counts = [
            [
                name,
                len(found),
                *(findings.checked.count((name, is_right)) for is_right in (True, False)),
            ]
            for name, found in findings.candidates.items()
        ]
        parts += [
            "<details><summary>The checks, and what kernels are planned for</summary>",
            _table(["Case", "Schedules", "Right", "Wrong"], counts),
            f"`{findings.target}`",
            "</details>",
        ]
    return "\n\n".join(parts)


def _verdict(findings: Findings) -> str:
    right = sum(is_right for _, is_right in findings.checked)
    untried = sum(map(len, findings.candidates.values())) - len(findings.checked)
    if findings.stopped_by:
        verdict = f"**Stopped early:** {without_paths(findings.stopped_by).rstrip('.')}."
    else:
        verdict = "**Passed.**" if findings.passed else f"**Failures: {len(findings.failures)}.**"
    if findings.checked:
        verdict += f" {right} of {len(findings.checked)} schedules agreed with the CPU."
    if untried:
        verdict += f" {untried} more were not tried."
    if any(each["selected"] and each["software"] for each in findings.adapters):
        verdict += " **No GPU was tested:** the adapter in use is a software driver."
    return verdict


def _software(environment: Mapping[str, str]) -> str:
    # The rest of a kernel's release may name whoever built it.
    release = re.split(r"[^\d.]", platform.mac_ver()[0] or platform.release())[0]
    system = platform.system().replace("Darwin", "macOS")
    within = " under WSL" * ("microsoft" in platform.release().lower())
    settings = [f"`{name}={environment[name]}`" for name in SETTINGS if name in environment]
    return ", ".join([
        f"torch-webgpu {version('torch-webgpu')}",
        f"torch {torch.__version__}",
        f"Python {platform.python_version()}",
        f"{system} {release}{within} on {platform.machine()}",
        *map(without_paths, settings),
    ])  # fmt: skip


def _speed(peaks: tuple[float, float, float | None], timings: Mapping[str, Timing]) -> list[str]:
    bandwidth, flops, tensor_core_flops = peaks
    summary = (
        f"The measured peaks are {bandwidth / 1e9:,.1f} GB/s and {flops / 1e12:.3g} TFLOP/s in "
        "float32"
    )
    if tensor_core_flops:
        summary += f", and {tensor_core_flops / 1e12:.3g} TFLOP/s on the tensor cores"
    rows = []
    for name, each in timings.items():
        rate = 1 / each.seconds if each.seconds else 0
        most = tensor_core_flops if each.uses_tensor_cores and tensor_core_flops else flops
        # By the roofline model, the nearer of the two peaks is the kernel's limit.
        share, limit = max((each.bytes / bandwidth, "memory"), (each.flops / most, "arithmetic"))
        rows.append([
            name,
            each.shapes,
            f"{each.seconds * 1e3:.3f}",
            f"{each.bytes * rate / 1e9:,.1f}",
            f"{each.flops * rate / 1e12:.3g}" if each.flops else "",
            f"{share * rate:.0%} of {limit}",
            each.schedule,
        ])  # fmt: skip
    heads = ["Kernel", "Sizes", "ms", "GB/s", "TFLOP/s", "Share of the peak", "Schedule"]
    return [summary + ".", _table(heads, rows)] if rows else [summary + "."]


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    cells = ([str(cell).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
