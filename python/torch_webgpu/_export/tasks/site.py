"""Writes a static site for a model: the model, its tokenizer, the player and a page."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .. import chat_template, shards
from ..atomic_write import replacing
from ..writing import write
from . import tokenizer
from .language import TextGeneration
from .task import Task

VERSION = 1
_WEB = Path(__file__).parents[2] / "web"
_CONFIG, _MODEL = "config.json", "model.json"
_TOKENIZER, _TEMPLATE = "tokenizer.json", "chat_template.json"


class Site:
    def __init__(self, folder: Path, report: Callable[[str], None]) -> None:
        """`folder` must be new, empty, or an earlier site."""
        self.folder, self.model_folder, self._report = folder, folder / "model", report
        #: The checksum of each file of the page, as it was last written.
        self._page = _earlier_page(folder)
        #: What the user should know of the result.
        self.notes: list[str] = []

    def write(
        self, task: Task, name: str, quantize: str | None, accepts: Callable[[Path], bool]
    ) -> bool:
        """The site changes only once `accepts` has passed the whole new model file."""
        folders = (_WEB / "pages" / each for each in ("shared", task.name))
        page = {f.as_posix(): (each / f).read_bytes() for each in folders for f in _files(each)}
        config = {"version": VERSION, "task": task.name, "name": name, "model": _MODEL}
        config |= {"quantize": quantize} | task.config()
        config["page"] = {file: zlib.crc32(contents) for file, contents in page.items()}
        self.notes += task.notes()
        with self._stage() as stage:
            if task.tokenizer is not None:
                _put(stage / _TOKENIZER, tokenizer.encoded(task.tokenizer))
            if isinstance(task, TextGeneration):
                config["chat"] = self._write_template(stage / _TEMPLATE, task.tokenizer)
            # The user may rather stop here than wait for the compiler.
            for note in self.notes:
                self._report(note)
            write(task.entry_points(), stage / _MODEL, shards.SHARD_BYTES, self._report)
            _put(stage / _CONFIG, json.dumps(config | identities(stage), indent=1).encode())
            if not accepts(stage / _MODEL):
                return False
            self._report("Writing the page")
            self._take_model(stage)
        for file in _files(_WEB):
            if file.parts[0] != "pages":
                _put(self.folder / "torch-webgpu" / file, (_WEB / file).read_bytes())
        self._write_page(page)
        return True

    @contextlib.contextmanager
    def _stage(self) -> Iterator[Path]:
        """A hidden folder on the same disk, from which files move by renaming."""
        is_new, stage = not self.folder.exists(), self.folder / f".export-{secrets.token_hex(4)}"
        stage.mkdir(parents=True)
        try:
            yield stage
        finally:
            shutil.rmtree(stage, ignore_errors=True)
            if is_new and not any(self.folder.iterdir()):
                self.folder.rmdir()

    def _take_model(self, stage: Path) -> None:
        if not self.model_folder.exists():
            stage.rename(self.model_folder)
            return
        old = {each.name for each in self.model_folder.glob("model-*.bin")}
        new = sorted(os.listdir(stage), key=lambda name: (name == _CONFIG, name == _MODEL))
        for name in new:
            os.replace(stage / name, self.model_folder / name)
        for name in (old | {_TOKENIZER, _TEMPLATE}).difference(new):
            (self.model_folder / name).unlink(missing_ok=True)

    def _write_template(self, path: Path, tokenizer: Any) -> bool:
        try:
            self.notes += chat_template.write(path, tokenizer) if tokenizer.chat_template else []
        except NotImplementedError as error:
            self.notes.append(f"The page continues text, and does not chat. {error}")
        return path.exists()

    def _write_page(self, page: dict[str, bytes]) -> None:
        """It leaves each file that the user has changed since."""
        # The old names come from a config, so only those that a page can have count.
        own = {each.as_posix() for task in (_WEB / "pages").iterdir() for each in _files(task)}
        for name in sorted(page.keys() | (own & self._page.keys())):
            path, contents = self.folder / name, page.get(name)
            known = (self._page.get(name), contents and zlib.crc32(contents))
            if path.exists() and zlib.crc32(path.read_bytes()) not in known:
                self.notes.append(f"{path} has been edited, and is kept. Delete it for a new one.")
            elif contents is None:
                path.unlink(missing_ok=True)
            else:
                _put(path, contents)


def identities(folder: Path) -> dict[str, Any]:
    """The fields of a config by which the player knows the other files of its export."""
    paths = (path for name in (_TOKENIZER, _TEMPLATE) if (path := folder / name).exists())
    texts = {path.name: path.read_bytes().translate(None, b" \t\r\n") for path in paths}
    return {
        "checksums": {name: zlib.crc32(text) for name, text in texts.items()},
        "first_shard": json.loads((folder / _MODEL).read_bytes())["shards"][0]["sha256"],
    }


def _earlier_page(folder: Path) -> dict[str, int]:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Fix: pass the path of a folder.")
    try:
        return dict(json.loads((folder / "model" / _CONFIG).read_bytes())["page"])
    except (OSError, ValueError, LookupError, TypeError):
        if any(not each.name.startswith(".") for each in folder.glob("*")):
            raise FileExistsError(
                f"{folder} has files, and is not an exported site. Fix: pass a new or empty folder."
            ) from None
        return {}


def _files(folder: Path) -> list[Path]:
    return sorted(each.relative_to(folder) for each in folder.rglob("*") if each.is_file())


def _put(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(contents)
