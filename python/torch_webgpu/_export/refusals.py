"""Turns the errors of PyTorch's tracer into ones that name the model's line and a fix."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch

from .._torch import exported
from . import trees

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1], Path(contextlib.__file__))


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """For a trace. What the model's own code raises passes as it is."""
    try:
        yield
    except exported.NEEDS_VALUES as error:
        raise NotImplementedError(
            f"The model's Python code depends on the values in a tensor.{_line(error)}\n"
            "Fix: compute both ways and choose with torch.where, or move that step out of the "
            "model. A file runs as one GPU program."
        ) from error
    except exported.BAD_SHAPES as error:
        cause = re.sub(r"\n+The error above occurred.*", "", str(error).strip(), flags=re.DOTALL)
        raise ValueError(
            f"dynamic_shapes does not fit the model. {cause}\n"
            "Fix: change it as that says, or use Dim.AUTO for those sizes."
        ) from error
    except (MemoryError, Warning):
        raise
    except Exception as error:
        if found := re.search(r"Found <class '[\w.]*?(\w+)'> in output", str(error)):
            if found[1].endswith("Cache"):
                raise trees.cache_in_the_call(f"The model returns a {found[1]}") from error
            raise trees.not_tensors("A result", found[1]) from error
        frames = traceback.extract_tb(error.__traceback__)
        if "Fix:" in str(error) or not _is_library(frames[-1].filename):
            raise
        raise untraceable(error) from error


def untraceable(error: Exception) -> RuntimeError:
    summary = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
    return RuntimeError(
        f"PyTorch cannot trace the model on this example ({summary}).{_line(error)}\n"
        "Fix: check that the model runs on the example. If it does, rewrite that step with other "
        "ops, or pass a program from torch.export.export(..., strict=True)."
    )


def _line(error: Exception) -> str:
    """The innermost frame of the model's own code."""
    own = [f for f in traceback.extract_tb(error.__traceback__) if not _is_library(f.filename)]
    return "".join(f'\n  File "{f.filename}", line {f.lineno}\n    {f.line}' for f in own[-1:])


def _is_library(file: str) -> bool:
    return file.startswith("<") or any(map(Path(file).is_relative_to, _LIBRARIES))
