"""The frozen file of version 3 keeps running, and so does a new export of its model."""

import pytest
import torch
from frozen import FOLDER
from ledger import Ledger, assert_keeps_books
from safetensors import safe_open

import torch_webgpu

GOLDEN = FOLDER / "v3/ledger.safetensors"


@pytest.mark.parametrize("path", [GOLDEN, FOLDER / "v3/shards/ledger.json"], ids=["file", "shards"])
def test_the_frozen_file(path):
    file = torch_webgpu.load(path)
    assert list(file.entry_points) == ["deliver", "value"]
    assert_keeps_books(file)
    with pytest.raises(TypeError, match=r"Fix: call one of them, as in model\['deliver'\]"):
        file()
    with pytest.raises(KeyError, match=r"no entry point named 'sell'\. Fix:"):
        file["sell"]


def test_a_failed_run_leaves_the_state_that_another_entry_point_sees():
    file = torch_webgpu.load(GOLDEN)
    file["deliver"](torch.tensor([0]))
    with pytest.raises(IndexError):
        file["deliver"](torch.tensor([1, 3]))
    assert [each.tolist() for each in file["value"]().values()] == [[8, 8, 48], 1]


def test_a_new_export_stores_each_tensor_once(tmp_path):
    Ledger().export(tmp_path / "model")
    assert_keeps_books(torch_webgpu.load(tmp_path / "model"))
    with safe_open(tmp_path / "model", "pt") as file:
        names = {name for name in file.keys() if not name.startswith("__webgpu__")}  # noqa: SIM118
        assert (names, file.metadata()["version"]) == ({"prices", "stock"}, "3")
