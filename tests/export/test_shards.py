"""A model as shards: writing them, and reading them natively."""

import json

import golden
import pytest
import torch
from damage import INDEX_DAMAGES, SHARD_DAMAGES
from hypothesis import given, settings
from hypothesis import strategies as st
from outcomes import assert_matches

import torch_webgpu
from torch_webgpu._export import container, shards

pytestmark = pytest.mark.slice


def listed(index):
    return [index.with_name(each["file"]) for each in json.loads(index.read_text())["shards"]]


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(sizes=st.lists(st.integers(0, 2500), max_size=5), most=st.integers(1024, 1030))
def test_the_shards_are_the_file_cut_up(tmp_path_factory, sizes, most):
    folder = tmp_path_factory.mktemp("shards")
    tensors = {f"w{at}": torch.arange(size).byte() for at, size in enumerate(sizes)}
    container.write(folder / "whole", {"plan": b"{}"}, tensors)
    container.write(folder / "model.json", {"plan": b"{}"}, tensors, most)
    parts = [path.read_bytes() for path in listed(folder / "model.json")]
    assert b"".join(parts) == (folder / "whole").read_bytes()
    assert {len(part) for part in parts[:-1]} <= {most} and 0 < len(parts[-1]) <= most


def test_a_new_export_drops_only_its_own_old_shards(tmp_path):
    index, other = tmp_path / "model.json", tmp_path / "other.json"
    for path in index, other:
        shards.write(path, [b"a" * 1024, b"b" * 1024], 1024)
    shards.write(index, [b"a" * 1024, b"c"], 1024)
    assert set(tmp_path.iterdir()) == {index, other, *listed(index), *listed(other)}


def test_one_file_in_the_place_of_an_index_drops_its_shards(tmp_path):
    index, other = tmp_path / "model.json", tmp_path / "other.json"
    for path in index, other:
        container.write(path, {"plan": b"{}"}, {"w": torch.arange(999)}, 1024)
    container.write(index, {"plan": b"{}"}, {})
    assert set(tmp_path.iterdir()) == {index, other, *listed(other)}


def test_a_failed_export_leaves_the_old_model(tmp_path):
    def blocks():
        yield b"a" * 1024 + b"c" * 1024
        raise KeyboardInterrupt

    shards.write(tmp_path / "model.json", [b"a" * 1024, b"b"], 1024)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(KeyboardInterrupt):
        shards.write(tmp_path / "model.json", blocks(), 1024)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("size", [0, 2**31, 1e9, "16MB"])
def test_a_bad_size_is_refused(tmp_path, size):
    with pytest.raises(ValueError, match=r"shard_bytes is .*Fix: "):
        shards.write(tmp_path / "model.json", [b"a"], size)


def test_python_loads_shards(tmp_path):
    index, _ = golden.in_shards(tmp_path)
    model = torch_webgpu.load(index)
    assert_matches([model(**call) for call in golden.CALLS], golden.expected(), "golden")


@pytest.mark.parametrize("name", SHARD_DAMAGES)
def test_a_bad_shard_is_named(tmp_path, name):
    damage, _, cause = SHARD_DAMAGES[name]
    index, paths = golden.in_shards(tmp_path)
    damage(paths[1], paths[2])
    with pytest.raises(ValueError, match=f"{paths[1].name} {cause}.*Fix: "):
        torch_webgpu.load(index)


@pytest.mark.parametrize("name", INDEX_DAMAGES)
def test_a_bad_index_is_refused(tmp_path, name):
    damage, _, cause = INDEX_DAMAGES[name]
    index, _ = golden.in_shards(tmp_path)
    index.write_text(damage(json.loads(index.read_text())))
    with pytest.raises(ValueError, match=f"{cause}.*Fix: "):
        torch_webgpu.load(index)
