"""Writes the safetensors container. The crate and the browser's player read it.

The `safetensors` library cannot do this: its writer sorts tensors by dtype, which would put the
documents behind the weights, and a browser needs them first.
"""

import gzip
import itertools
import json
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

import torch

from .._torch.dtypes import DTYPE_NAMES
from . import shards

VERSION = 3
#: The document that lists them.
ENTRY_POINTS = "entry_points"
#: A flag in gzip's header.
_HAS_COMMENT = 16


def write(
    path: Path,
    documents: Mapping[str, bytes],
    tensors: Mapping[str, torch.Tensor],
    shard_bytes: int | None = None,
) -> None:
    """`path` gets the whole new file, or the index of its shards, or keeps what it had.

    The documents come first, so that a browser compiles shaders while the weights arrive.
    """
    padded = {name: _aligned(name, text) for name, text in documents.items()}
    contents = {
        f"__webgpu__.{name}": torch.frombuffer(bytearray(text), dtype=torch.uint8)
        for name, text in padded.items()
    }
    # Wider elements first, which leaves each tensor aligned.
    contents |= sorted(tensors.items(), key=lambda item: -item[1].element_size())
    header = _header(contents)
    start = memoryview(len(header).to_bytes(8, "little") + header)
    blocks = itertools.chain([start], map(bytes_of, contents.values()))
    try:
        if shard_bytes is None:
            shards.write_whole(path, blocks)
        else:
            shards.write(path, blocks, shard_bytes)
    except OSError as error:
        cause = f"{path} cannot be written: {error.strerror or error}"
        fix = "pass the path of a file that you may write, in a folder with room"
        raise type(error)(f"{cause}. Fix: {fix}.") from error


def free_name(name: str, taken: Collection[str]) -> str:
    """`name`, changed if the format has another use for it."""
    while name in taken or name == "__metadata__" or name.startswith("__webgpu__."):
        name = f"_{name}"
    return name


def _aligned(name: str, text: bytes) -> bytes:
    """A plan is megabytes of WGSL, and hosts do not compress binary files."""
    if name.partition(".")[0] != "plan":
        return text + b" " * (-len(text) % 8)
    packed = gzip.compress(text, mtime=0)
    # Nothing may follow a gzip stream, so the padding is a comment in its header.
    comment = b" " * (-(len(packed) + 1) % 8) + b"\0"
    return packed[:3] + bytes([packed[3] | _HAS_COMMENT]) + packed[4:10] + comment + packed[10:]


def _header(contents: Mapping[str, torch.Tensor]) -> bytes:
    checksums = {name: zlib.crc32(bytes_of(tensor)) for name, tensor in contents.items()}
    metadata = {
        "format": "torch-webgpu",
        "version": str(VERSION),
        "checksums": json.dumps(checksums, separators=(",", ":")),
    }
    header: dict[str, object] = {"__metadata__": metadata}
    start = 0
    for name, tensor in contents.items():
        dtype, span = DTYPE_NAMES[tensor.dtype].upper(), [start, start + tensor.nbytes]
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": span}
        start += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    return text + b" " * (-len(text) % 8)


def bytes_of(tensor: torch.Tensor) -> memoryview:
    flat = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data
