"""Weights that something else can reach: their memory stays where it is, and every write shows."""

import contextlib
import ctypes
import gc
import mmap
import threading

import numpy as np
import pytest
import torch
from torch import nn

from support.helpers import compile_whole, counted, whole
from torch_webgpu import _native
from torch_webgpu._runtime import aliases, other_threads, weights
from torch_webgpu._torch.private import address

pytestmark = pytest.mark.sweep(2)

WIDTH = 512
X = torch.ones(1, WIDTH)


@pytest.fixture(autouse=True)
def digests(monkeypatch):
    """The bytes of each digest that is taken."""
    sizes, digest = [], _native.digest
    monkeypatch.setattr(_native, "digest", lambda at, size: sizes.append(size) or digest(at, size))
    monkeypatch.setattr(weights, "_explained", set())
    monkeypatch.setattr(weights, "_NOTABLE_CALLS", 1)
    monkeypatch.setattr(aliases, "_SEARCH_SHARE", 1e9)
    monkeypatch.setattr(aliases.AliasSearch, "_next_due", 0)
    return sizes


class Layer(nn.Module):
    def __init__(self, weight, kind="parameter"):
        super().__init__()
        self.bias = nn.Parameter(whole(WIDTH))
        if kind == "buffer":
            self.register_buffer("weight", weight)
        else:
            self.weight = nn.Parameter(weight) if kind == "parameter" else weight

    def forward(self, x):
        return x @ self.weight + self.bias


def uploads(compiled, model):
    """Checks a call against eager, and says whether it uploaded the weight."""
    with torch.no_grad(), counted() as rise:
        assert torch.equal(compiled(X), X @ model.weight.clone() + model.bias.clone())
    return rise["bytes_uploaded"] > 4 * WIDTH * WIDTH


def settles(compiled, model, digests):
    """Whether warm calls neither upload nor compare."""
    for _ in range(3):
        digests.clear()
        has_uploaded = uploads(compiled, model)
    return not (has_uploaded or digests)


def saved(path):
    torch.save(whole(WIDTH, WIDTH), path)
    return path


def mapped_checkpoint(path):
    return torch.load(saved(path), mmap=True)


def safetensors_file(path):
    safetensors = pytest.importorskip("safetensors.torch")
    safetensors.save_file({"weight": whole(WIDTH, WIDTH)}, path)
    return safetensors.load_file(path)["weight"]


def plain_checkpoint(path):
    return torch.load(saved(path))


def own(_):
    return whole(WIDTH, WIDTH)


def around(array):
    return torch.from_numpy(array), array


def viewed(make, view):
    return lambda path: (tensor := make(path), view(tensor))


def shared_checkpoint(path):
    with torch.serialization.set_default_mmap_options(mmap.MAP_SHARED):
        return mapped_checkpoint(path), torch.load(path, mmap=True)


def shared_file(path):
    tensors = [torch.from_file(str(path), True, WIDTH * WIDTH) for _ in range(2)]
    return tensors[0].view(WIDTH, WIDTH), tensors[1]


def over_bytes(_):
    memory = bytearray(4 * WIDTH * WIDTH)
    weight = torch.frombuffer(memory, dtype=torch.float32).view(WIDTH, WIDTH)
    return weight, np.frombuffer(memory, "f")


def read_twice(path):
    safetensors_file(path)
    with pytest.importorskip("safetensors").safe_open(path, "pt") as file:
        return file.get_tensor("weight"), file.get_tensor("weight")


# Each gives a weight, and something that writes to its memory.
ALIASED = {
    "NumPy view": viewed(own, torch.Tensor.numpy),
    "NumPy view of a row": viewed(own, lambda x: x[3].numpy()[5:]),
    "NumPy view of a checkpoint": viewed(plain_checkpoint, torch.Tensor.numpy),
    "NumPy view of a mapping": viewed(mapped_checkpoint, torch.Tensor.numpy),
    "tensor view of a mapping": viewed(mapped_checkpoint, torch.Tensor.t),
    "DLPack view": viewed(own, lambda x: torch.from_dlpack(x.detach())),
    "DLPack view of itself": viewed(own, torch.from_dlpack),
    "tensor round a view": viewed(safetensors_file, lambda x: torch.from_numpy(x.numpy())),
    "DLPack view in NumPy": viewed(own, np.from_dlpack),
    "NumPy array": lambda _: around(np.zeros((WIDTH, WIDTH), "f")),
    "NumPy's shared map": lambda path: around(np.memmap(path, "f", "w+", shape=(WIDTH, WIDTH))),
    "NumPy's private map": lambda path: around(
        np.memmap(saved(path), "f", "c", shape=(WIDTH, WIDTH))
    ),
    "bytearray": over_bytes,
    "shared memory": viewed(lambda _: own(_).share_memory_(), torch.Tensor.numpy),
    "shared file": shared_file,
    "read twice": read_twice,
}
if hasattr(mmap, "MAP_SHARED"):
    ALIASED["shared checkpoint"] = shared_checkpoint


@pytest.mark.parametrize("make", ALIASED.values(), ids=ALIASED)
def test_aliased_memory_stays_and_every_write_shows(make, tmp_path):
    weight, alias = make(tmp_path / "file")
    alias[...] = 1
    model, start = Layer(weight), address(weight)
    del weight
    compiled = compile_whole(model)
    with pytest.warns(UserWarning, match=r"change unseen.*slower.*Fix:") as caught:
        for value in (2, 3):
            assert uploads(compiled, model)
            assert not uploads(compiled, model)
            assert not uploads(compiled, model)
            alias[-1:] = value
    assert sum("unseen" in str(each.message) for each in caught) == 1
    assert address(model.weight) == start
    model.weight.data.zero_()
    assert not alias.any()


@pytest.mark.parametrize("kind", ["parameter", "buffer", "attribute"])
@pytest.mark.parametrize("view", [torch.Tensor.numpy, np.from_dlpack])
def test_a_view_that_comes_and_goes(kind, view, digests):
    model = Layer(own(None), kind)
    compiled = compile_whole(model)
    assert settles(compiled, model, digests)
    array = view(model.weight.detach() if kind == "parameter" else model.weight)
    with pytest.warns(UserWarning, match="change unseen"):
        uploads(compiled, model)
        uploads(compiled, model)
    array += 1
    assert uploads(compiled, model)
    array += 1
    del array
    assert settles(compiled, model, digests)


@pytest.mark.parametrize("load", [safetensors_file, mapped_checkpoint, plain_checkpoint])
@pytest.mark.parametrize("has_graph", [False, True])
def test_a_loaded_weight_with_no_alias_is_not_compared(load, has_graph, tmp_path, digests):
    model = Layer(load(tmp_path / "file"))
    graph = model(X) if has_graph else None
    compiled = compile_whole(model)
    assert settles(compiled, model, digests)
    model.weight.data.mul_(2)
    assert uploads(compiled, model)
    assert settles(compiled, model, digests)
    del graph


@pytest.mark.parametrize("load", [own, plain_checkpoint])
def test_a_state_dict_costs_nothing(load, tmp_path, digests):
    model = Layer(load(tmp_path / "file"))
    state, compiled = model.state_dict(), compile_whole(model)
    assert settles(compiled, model, digests)
    state["weight"].neg_()
    assert uploads(compiled, model)
    assert settles(compiled, model, digests)


@pytest.fixture
def searches(monkeypatch):
    found, search = [], aliases._Heap
    monkeypatch.setattr(aliases, "_Heap", lambda tensors: found.append(1) or search(tensors))
    return found


def test_one_search_serves_the_graphs_of_all_layers(tmp_path, searches, digests):
    models = [Layer(mapped_checkpoint(tmp_path / name)) for name in "abc"]
    assert all(settles(compile_whole(model), model, digests) for model in models)
    assert len(searches) == 1


def test_a_new_view_in_every_call_takes_few_searches(monkeypatch, searches):
    monkeypatch.setattr(aliases, "_SEARCH_SHARE", 1e-9)
    model = Layer(own(None), "buffer")
    compiled = compile_whole(model)
    for _ in range(6):
        model.weight = (source := own(None)).detach()
        assert uploads(compiled, model)
        source += 1
        assert uploads(compiled, model)
    assert len(searches) <= 2


@pytest.mark.filterwarnings("ignore:A weight of shape")
def test_a_view_of_one_weight_in_a_storage_that_two_share():
    models = [Layer(half.detach(), "buffer") for half in whole(2, WIDTH, WIDTH)]
    pairs = [(compile_whole(model), model) for model in models]
    assert all(uploads(*pair) for pair in pairs)
    array = np.from_dlpack(models[0].weight)
    for _ in range(2):
        for pair in reversed(pairs):
            uploads(*pair)
        array += 1


@pytest.mark.filterwarnings("ignore:A weight of shape")
def test_a_slice_of_its_storage():
    model = Layer(own(None))
    part, compiled = model.weight.untyped_storage()[:4096], compile_whole(model)
    uploads(compiled, model)
    part.fill_(0)
    assert uploads(compiled, model)


def test_training_neither_compares_nor_searches_again(digests, searches, monkeypatch):
    model = Layer(own(None), "buffer")
    compiled, optimizer = compile_whole(model), torch.optim.SGD(model.parameters(), 0.5)
    # The test runner may have a thread of its own.
    monkeypatch.setattr(other_threads, "busy", set)
    for _ in range(4):
        loss = compiled(X).sum()
        loss.backward()
        optimizer.step()
    assert not digests
    assert len(searches) <= 1


def test_a_view_that_the_collector_was_told_to_forget():
    model = Layer(own(None))
    array, compiled = model.weight.detach().numpy(), compile_whole(model)
    gc.freeze()
    try:
        with pytest.warns(UserWarning, match=r"gc.freeze"):
            uploads(compiled, model)
        array += 1
        assert uploads(compiled, model)
    finally:
        gc.unfreeze()


@pytest.mark.parametrize("alias", [lambda weight: weight.data, lambda weight: weight])
def test_a_write_that_another_thread_had_begun(alias, digests):
    model = Layer(torch.zeros(WIDTH, WIDTH), "buffer")
    compiled = compile_whole(model)
    for bound in range(2, 12):
        writer = threading.Thread(target=alias(model.weight).random_, args=(bound,))
        writer.start()
        with torch.no_grad():
            while writer.is_alive():
                compiled(X)
        uploads(compiled, model)
    assert settles(compiled, model, digests)


def test_a_thread_that_stands_still_costs_nothing_until_it_moves(digests):
    model, gate = Layer(own(None)), threading.Lock()
    compiled, pointer = compile_whole(model), address(model.weight)

    def write_late():
        """As an op that has its address, and takes long."""
        gate.acquire()
        ctypes.memset(pointer, 0, 4 * WIDTH)

    with contextlib.ExitStack() as stack:
        writer = threading.Thread(target=write_late)
        stack.callback(writer.join)
        stack.enter_context(gate)
        writer.start()
        assert settles(compiled, model, digests)
    assert uploads(compiled, model)
    assert settles(compiled, model, digests)
