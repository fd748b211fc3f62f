"""Writes a file's bytes as shards that static hosts accept, with an index that lists them.

A shard is named after its contents. So no cache can serve a stale one, and the old model stays
whole until the new index takes the place of its own.
"""

import contextlib
import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from .atomic_write import replacing

FORMAT, VERSION = "torch-webgpu-shards", 1
#: Strict hosts allow 20 MB, and a browser has several copies of a few shards in memory as it loads.
SHARD_BYTES = 8 << 20
#: What a browser can hold, and so few that their index stays within what the readers take.
_LEAST_BYTES, _MOST_BYTES, _MOST_SHARDS = 1024, 1 << 30, 50_000
_DIGITS = 16
#: An old file that is larger than this is no index.
_LONGEST_INDEX = 1 << 24


def check_size(shard_bytes: object) -> None:
    if not isinstance(shard_bytes, int) or not _LEAST_BYTES <= shard_bytes <= _MOST_BYTES:
        raise ValueError(
            f"shard_bytes is {shard_bytes!r}. Fix: pass an int from {_LEAST_BYTES} to 2**30, "
            "or None for a single file."
        )


def write(index: Path, blocks: Iterable[bytes | memoryview], shard_bytes: int) -> None:
    """`index` lists the whole new file, or keeps what it had. The shards that it drops go."""
    check_size(shard_bytes)
    stem, stale, created = _stem_of(index), _shards_of(index), []
    listed: list[dict[str, object]] = []
    try:
        for contents in _cut(blocks, shard_bytes):
            if len(listed) == _MOST_SHARDS:
                raise ValueError(
                    f"The model needs more than {_MOST_SHARDS} shards. Fix: raise shard_bytes."
                )
            digest = hashlib.sha256(contents).hexdigest()
            path = index.with_name(f"{stem}-{digest[:_DIGITS]}.bin")
            if not path.exists():
                created.append(path)
            with replacing(path) as file:
                file.write(contents)
            stale.discard(path.name)
            sums = {"sha256": digest, "crc32": zlib.crc32(contents)}
            listed.append({"file": path.name, "bytes": len(contents), **sums})
        with replacing(index) as file:
            document = {"format": FORMAT, "version": VERSION, "shards": listed}
            file.write(json.dumps(document, indent=1).encode())
    except BaseException:
        _remove(created)
        raise
    _remove(map(index.with_name, stale))


def write_whole(path: Path, blocks: Iterable[bytes | memoryview]) -> None:
    """As one file. If that takes the place of an index, its shards go."""
    stale = _shards_of(path)
    with replacing(path) as file:
        file.writelines(blocks)
    _remove(map(path.with_name, stale))


def _stem_of(index: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", index.stem)[:64]


def _cut(blocks: Iterable[bytes | memoryview], size: int) -> Iterator[bytearray]:
    shard = bytearray()
    for whole in blocks:
        block = memoryview(whole)
        while block:
            room = size - len(shard)
            shard += block[:room]
            block = block[room:]
            if len(shard) == size:
                yield shard
                shard = bytearray()
    if shard:
        yield shard


def _shards_of(index: Path) -> set[str]:
    """Those that an earlier export to this path wrote."""
    stem = _stem_of(index)
    try:
        if not index.is_file() or index.stat().st_size > _LONGEST_INDEX:
            return set()
        names = [shard["file"] for shard in json.loads(index.read_bytes())["shards"]]
        return {name for name in names if re.fullmatch(rf"{stem}-[0-9a-f]{{{_DIGITS}}}\.bin", name)}
    except (OSError, ValueError, LookupError, TypeError):
        return set()


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()
