"""Writes a static site for a model: the model, its tokenizer, the player and a page."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from .. import chat_template, shards
from ..atomic_write import replacing
from ..writing import write
from .embeddings import Embeddings, read_json
from .images import ImageClassification
from .language import TextGeneration
from .speech import SpeechToText
from .task import Task

VERSION = 1
TASKS = {
    each.name: each for each in (TextGeneration, Embeddings, ImageClassification, SpeechToText)
}
_WEB = Path(__file__).parents[2] / "web"
_CONFIG, _MODEL = "model/config.json", "model.json"
#: The tables of transformers that list each task's architectures.
_TABLES = {
    SpeechToText: "MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES",
    ImageClassification: "MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES",
    TextGeneration: "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES",
    Embeddings: "MODEL_MAPPING_NAMES MODEL_FOR_MASKED_LM_MAPPING_NAMES",
}


class Site:
    def __init__(self, folder: Path, report: Callable[[str], None]) -> None:
        """`folder` must be new, empty, or an earlier site."""
        self.folder, self.model_path, self._report = folder, folder / "model" / _MODEL, report
        #: The checksum of each file of the page, as it was last written.
        self._page = _earlier_page(folder)
        #: What the user should know of the result.
        self.notes: list[str] = []

    def write(self, task: Task, name: str, quantize: str | None) -> None:
        config = {"version": VERSION, "task": task.name, "name": name, "model": _MODEL}
        fields = config | {"quantize": quantize} | task.config()
        tokenizer = task.tokenizer and _tokenizer_json(task.tokenizer)
        self.model_path.parent.mkdir(parents=True, exist_ok=True)
        write(task.entry_points(), self.model_path, shards.SHARD_BYTES, self._report)
        self._report("Writing the page")
        if tokenizer:
            _put(self.model_path.with_name("tokenizer.json"), tokenizer)
        if isinstance(task, TextGeneration):
            fields["chat"] = self._write_template(task.tokenizer)
        for file in _files(_WEB):
            if file.parts[0] != "pages":
                _put(self.folder / "torch-webgpu" / file, (_WEB / file).read_bytes())
        fields["page"] = self._write_page(task.name)
        _put(self.folder / _CONFIG, json.dumps(fields, indent=1).encode())

    def _write_template(self, tokenizer: Any) -> bool:
        path = self.model_path.with_name("chat_template.json")
        try:
            chat_template.write(path, tokenizer)
        except NotImplementedError as error:
            path.unlink(missing_ok=True)
            self.notes.append(f"The page continues text, and does not chat. {error}")
        return path.exists()

    def _write_page(self, task: str) -> dict[str, int]:
        """It leaves each file that the user has changed since."""
        folders = (_WEB / "pages" / name for name in ("shared", task))
        new = {
            file.as_posix(): (each / file).read_bytes() for each in folders for file in _files(each)
        }
        for name, contents in new.items():
            path = self.folder / name
            known = (self._page.get(name), zlib.crc32(contents))
            if path.exists() and zlib.crc32(path.read_bytes()) not in known:
                self.notes.append(
                    f"{path} has been edited, and is kept. Delete it to get a new one."
                )
            else:
                _put(path, contents)
        return self._page | {name: zlib.crc32(contents) for name, contents in new.items()}


def task_of(source: str, name: str | None) -> type[Task]:
    """The task with that name, or else the one that the model was saved for."""
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{source} cannot be loaded. {str(error).strip().splitlines()[0]}\n"
            "Fix: pass the name of a model on the Hugging Face Hub, or a folder that "
            "save_pretrained wrote. Its architecture must be one that transformers has."
        ) from error
    if name:
        return TASKS[name]
    if read_json(source, "modules.json"):
        return Embeddings
    for task, tables in _TABLES.items():
        for table in tables.split():
            listed = getattr(modeling_auto, table).get(config.model_type, ())
            if {*([listed] if isinstance(listed, str) else listed)} & {
                *(config.architectures or ())
            }:
                return task
    raise ValueError(
        f"{source} is saved as {config.architectures}, which is for none of a site's tasks. Fix: "
        f"pass --task with one of {', '.join(TASKS)}, or call torch_webgpu.export on the model."
    )


def load_model(task: type[Task], source: str, dtype: str) -> Any:
    try:
        model, info = task.loader.from_pretrained(
            source, dtype=getattr(torch, dtype), trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{source} cannot be loaded for {task.name}. {str(error).strip().splitlines()[0]}\n"
            "Fix: check that the model has its weights, and is one for that task."
        ) from error
    # Embeddings do not use the pooler, which many checkpoints lack.
    if missing := sorted(name for name in info["missing_keys"] if "pooler" not in name):
        raise ValueError(
            f"{source} has no {missing[0]}, which {task.name} needs, so that would be random. "
            "Fix: use a model that was trained for that task."
        )
    return model.eval()


def _earlier_page(folder: Path) -> dict[str, int]:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Fix: pass the path of a folder.")
    parts = {each.name for each in folder.glob("*") if not each.name.startswith(".")}
    try:
        return dict(json.loads((folder / _CONFIG).read_bytes())["page"])
    except (OSError, ValueError, LookupError, TypeError):
        others = [
            each for each in folder.glob("model/*") if not each.name.startswith((".", "model"))
        ]
        if parts - {"model"} or others:
            raise FileExistsError(
                f"{folder} has files, and is not an exported site. Fix: pass a new or empty folder."
            ) from None
        return {}


def _tokenizer_json(tokenizer: Any) -> bytes:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise NotImplementedError(
            f"A {type(tokenizer).__name__} has no tokenizer.json, which is what a page reads. "
            "Fix: convert it to a fast tokenizer, and save that beside the model."
        )
    document = json.loads(tokenizer.backend_tokenizer.to_str())
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def _files(folder: Path) -> list[Path]:
    return sorted(each.relative_to(folder) for each in folder.rglob("*") if each.is_file())


def _put(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(contents)
