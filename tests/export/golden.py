"""The stored file of format version 1, which every release must keep loading, and its answers.

It was written by `torch_webgpu.export(Golden(), EXAMPLE, PATH, SIZES)`. Do not write it again.
"""

import json
from pathlib import Path

import torch
from torch.export import Dim

from torch_webgpu._export import shards

PATH = Path(__file__).parents[1] / "compat/v1/golden.safetensors"
EXAMPLE, SIZES = (torch.tensor([0, 1, 2]),), ({0: Dim("n", max=8)},)
CALLS = [{"ids": torch.tensor(ids)} for ids in ([3, 0, 1, 1], [2])]


class Golden(torch.nn.Module):
    """It has a weight, a state with contents, one of zeros, a dynamic size and a scalar."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.arange(12.0).view(4, 3) - 5)
        self.register_buffer("total", torch.tensor([1.0, 2.0, 3.0]))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, ids):
        rows = self.table[ids]
        self.total += rows.sum(0)
        self.count += ids.shape[0]
        return {"rows": rows * ids.shape[0] + self.total, "count": self.count * 2}


@torch.no_grad()
def expected():
    model = Golden()
    return [model(**call) for call in CALLS]


def in_shards(folder, file=None):
    """The path of its index, and those of some eight shards."""
    folder.mkdir(exist_ok=True)
    file = file or PATH.read_bytes()
    shards.write(index := folder / "model.json", [file], PATH.stat().st_size // 8 + 1)
    return index, [folder / each["file"] for each in json.loads(index.read_text())["shards"]]
