"""`python -m torch_webgpu export MODEL FOLDER` writes a static site that runs a model."""

from __future__ import annotations

import argparse
import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from .. import load
from .._runtime.device import open_device

if TYPE_CHECKING:
    from .._export.tasks.task import Task

#: Listed here too, so that --help need not import transformers.
_TASKS = ("text-generation", "embeddings", "image-classification", "speech-to-text")


def main(arguments: list[str], prog: str) -> int:
    options = _parser(prog).parse_args(arguments)
    start = time.monotonic()

    def report(step: str) -> None:
        print(f"[{time.monotonic() - start:4.0f} s] {step}", flush=True)

    try:
        with torch.no_grad():
            return _export(options, report)
    except (ImportError, OSError, RuntimeError, TypeError, ValueError) as error:
        cause = str(error).strip()
        if "Fix:" not in cause:
            # transformers lacks a file or a package, and has said which.
            if not isinstance(error, ImportError | OSError):
                raise
            cause += "\nFix: supply what that names, and run the command again."
        print(f"error: {cause}", file=sys.stderr)
        return 1


def _parser(prog: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog, description="Writes a static site: the model, its tokenizer, the player and a page."
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on the Hugging Face Hub, or a local folder")
    add("folder", metavar="FOLDER", type=Path, help="a new or empty folder, or an earlier site")
    add("--quantize", choices=["int8", "int4"], help="store the large matrices in so many bits")
    add("--task", choices=_TASKS, help="by default, the one that the model was saved for")
    add("--context", type=int, metavar="TOKENS", help="the most tokens that the model reads")
    add(
        "--dtype",
        choices=["float32", "float16", "bfloat16"],
        default="float32",
        help="of the arithmetic and the unquantized weights (default: %(default)s)",
    )
    add("--no-check", action="store_true", help="do not compare the result with PyTorch")
    return parser


def _export(options: argparse.Namespace, report: Callable[[str], None]) -> int:
    if importlib.util.find_spec("transformers") is None:
        raise ImportError("This command needs transformers. Fix: pip install transformers pillow.")
    from .._export.tasks import choosing, site
    from .._packed.quantizing import quantized

    target, source = site.Site(options.folder, report), options.model
    kind = choosing.task_of(source, options.task)
    report(f"Loading {source} for {kind.name}")
    model = original = choosing.load_model(kind, source, options.dtype)
    if options.quantize:
        report(f"Quantizing to {options.quantize}")
        model = quantized(original, options.quantize)
    task = kind(source, model, options.context)
    if pooling := task.config().get("pooling"):
        report(f"Pooling by {pooling}")

    def accepts(path: Path) -> bool:
        return options.no_check or _check(task, path, model, original, report)

    name = Path(source).resolve().name if Path(source).is_dir() else source
    if not target.write(task, name, options.quantize, accepts):
        return 1

    files = [each for each in options.folder.rglob("*") if each.is_file()]
    size = sum(each.stat().st_size for each in files)
    weights = sum(each.stat().st_size for each in target.model_folder.glob("model*"))
    count = original.num_parameters()
    print(
        f"{options.folder} has {size / 1e6:,.1f} MB in {len(files)} files. The model takes "
        f"{weights / 1e6:,.1f} MB, or {weights / count:.2f} bytes for each of {count:,} weights."
    )
    for note in target.notes:
        print(note)
    print("To try it, run this and open http://localhost:8000")
    print(f"  python -m http.server -b 127.0.0.1 -d {options.folder}")
    return 0


def _check(
    task: Task, path: Path, model: Any, original: Any, report: Callable[[str], None]
) -> bool:
    """`model` has the weights of the file, and `original` has them before any rounding."""
    report("Checking against PyTorch")
    try:
        open_device()
    except (RuntimeError, ValueError) as reason:
        print(f"The model is NOT checked, since that needs a GPU. {reason}")
        return True
    answer = task.answer(load(path))
    error = _relative_error(answer, task.reference(model))
    # Two orders of summing differ in far fewer than half of the digits. A 16-bit model rounds
    # after each op in PyTorch, and only after each kernel here.
    most: float = torch.finfo(original.dtype).eps ** 0.5 * (
        4 if original.dtype.itemsize == 4 else 1
    )
    print(f"The {task.answers} differ from PyTorch's by {error:.1e} of their norm.")
    if model is not original:
        cost = _relative_error(answer, task.reference(original))
        print(
            f"That is with the same quantized weights. Quantizing itself moved them by {cost:.1%}."
        )
    if not error <= most:
        print(
            f"error: the check FAILED, since rounding explains at most {most:.1e}, so no "
            "site is written. "
            "Fix: export with --dtype float32. If that fails too, please report it.",
            file=sys.stderr,
        )
    return error <= most


def _relative_error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """A suppressed token has minus infinity in both."""
    is_open = ~(ours.isneginf() & theirs.isneginf())
    ours, theirs = ours[is_open].double(), theirs[is_open].double()
    return float((ours - theirs).norm() / theirs.norm().clamp(min=1e-30))
