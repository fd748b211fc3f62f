"""Reads a model's own files, from the Hugging Face Hub or a folder. None of its code is run."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors
from transformers.modeling_utils import load_state_dict


def load(loader: Any, source: str) -> Any:
    """With an auto class of transformers, such as that of tokenizers."""
    with explaining(
        f"{source} cannot be loaded by {loader.__name__}",
        "pass the name of a model on the Hugging Face Hub, or a folder into which save_pretrained "
        "wrote both the model and its tokenizer or processor. Their classes must be ones that "
        "transformers has",
    ):
        return loader.from_pretrained(source, trust_remote_code=False)


@contextlib.contextmanager
def explaining(what: str, fix: str) -> Iterator[None]:
    """For calls of libraries, in which a bad file can raise anything."""
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(
            f"{what}. {type(error).__name__}: {summary(error)}\nFix: {fix}."
        ) from error


def read_json(source: str, name: str) -> Any:
    """None if the model has no such file. It raises `ConnectionError` if that is unknown."""
    if (path := _local_copy(source, name)) is None:
        return None
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON ({error}). Fix: correct that file.") from None


def read_weights(source: str, folder: str) -> Any:
    """Those of a module in a subfolder. A pickle may hold only tensors."""
    for name in "model.safetensors", "pytorch_model.bin":
        if path := _local_copy(source, f"{folder}/{name}"):
            with explaining(f"{path} cannot be read", "use a whole file, not a pointer of Git LFS"):
                return load_state_dict(str(path), weights_only=True)
    raise ValueError(
        f"{source} has no weights in {folder}. Fix: pass the whole folder, with its subfolders."
    )


def _local_copy(source: str, name: str) -> Path | None:
    if Path(source).is_dir():
        return path if (path := Path(source, name)).exists() else None
    try:
        return Path(hub.hf_hub_download(source, name))
    except (errors.EntryNotFoundError, OSError) as error:
        # The cache remembers each file that the Hub has said is absent.
        known = hub.try_to_load_from_cache(source, name)
        # The answer of a mirror comes wrapped in a second error.
        responses = (getattr(each, "response", None) for each in (error, error.__cause__))
        is_absent = any(getattr(each, "status_code", None) == 404 for each in responses)
        if is_absent or not isinstance(known, str | None):
            return None
        raise ConnectionError(
            f"{name} of {source} cannot be fetched. {summary(error)}\n"
            "Fix: try again when the Hub can be reached, or pass a folder with all of its files."
        ) from error


def summary(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
