"""Backward runs on the GPU, and the activations wait for it there."""

import copy
import gc
import textwrap

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import torch_webgpu
from support.helpers import (
    BOOKKEEPING_BYTES,
    assert_close,
    compile_whole,
    counted,
    run_python,
    sample,
)


def perceptron():
    return nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 4))


def assert_same_gradients(actual, expected, inputs, **options):
    """Compares the gradients of two losses, and returns the rise of `stats()` over the first."""
    with counted() as rise:
        gradients = torch.autograd.grad(actual, inputs, **options)
    for got, wanted in zip(gradients, torch.autograd.grad(expected, inputs), strict=True):
        assert_close(got.contiguous(), wanted.contiguous(), terms=1024)
    assert rise["dispatches"] > 0
    return rise


def allocated():
    gc.collect()
    return torch_webgpu.stats()["bytes_allocated"]


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_only_the_loss_and_the_gradients_come_down(dynamic):
    model = perceptron()
    weights = list(model.parameters())

    def loss(x):
        return model(x).square().mean()

    compiled = compile_whole(loss, dynamic=dynamic)
    for rows in (300, 200 if dynamic else 300):
        x = sample(rows, 16)
        with counted() as forward:
            actual = compiled(x)
        backward = assert_same_gradients(actual, loss(x), weights)
        assert forward["bytes_downloaded"] <= BOOKKEEPING_BYTES
        gradient_bytes = sum(weight.nbytes for weight in weights)
        assert backward["bytes_downloaded"] <= gradient_bytes + BOOKKEEPING_BYTES
        assert backward["bytes_uploaded"] <= x.nbytes + BOOKKEEPING_BYTES


def test_retain_graph_also_after_a_step_without():
    model, x = perceptron(), sample(9, 16)
    compiled, weights = compile_whole(model), list(model.parameters())
    assert_same_gradients(compiled(x).sum(), model(x).sum(), weights)
    loss = compiled(x).square().sum()
    for keep in (True, True, False):
        assert_same_gradients(loss, model(x).square().sum(), weights, retain_graph=keep)
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_several_forward_calls_before_one_backward():
    model, xs = perceptron(), [sample(9, 16) for _ in range(3)]
    losses = (sum(f(x).square().sum() for x in xs) for f in (compile_whole(model), model))
    assert_same_gradients(*losses, list(model.parameters()))


def test_activations_are_freed_with_or_without_backward():
    model, x = perceptron(), sample(4096, 16)
    compiled = compile_whole(model)
    compiled(x).sum().backward()
    before = allocated()
    for step in range(8):
        loss = compiled(x).sum()
        if step % 2:
            loss.backward()
        del loss
    assert allocated() <= before


@pytest.mark.parametrize("where", ["inside", "around", "around, reentrant"])
def test_checkpointing(where):
    model, x = perceptron(), sample(9, 16).requires_grad_()
    if where == "inside":
        result = compile_whole(lambda x: checkpoint(model, x, use_reentrant=False))(x)
    else:
        result = checkpoint(compile_whole(model), x, use_reentrant="reentrant" in where)
    result.square().sum().backward()
    assert_close(x.grad, torch.autograd.grad(model(x).square().sum(), x)[0], terms=1024)


def test_an_expanded_activation_is_saved_at_its_own_size():
    def fn(x, w):
        return torch.bmm(x, (w @ w).expand(len(x), -1, -1)).sum()

    x, w = sample(512, 1, 128).requires_grad_(), (sample(128, 128) / 8).requires_grad_()
    compiled, before = compile_whole(fn), allocated()
    loss = compiled(x, w)
    assert allocated() - before < 512 * w.nbytes // 4
    assert_close(torch.autograd.grad(loss, x)[0], torch.autograd.grad(fn(x, w), x)[0], terms=1024)


def test_saved_views_and_results_that_are_saved_too():
    def fn(x):
        y = (x @ x.t()).tanh()
        return y, (y[1:, ::2].t() @ y[1:]).exp(), y[0] @ y.t()

    compiled = compile_whole(fn, dynamic=True)
    for shape in [(5, 7), (9, 4)]:
        x = (sample(*shape) / 4).requires_grad_()
        assert_same_gradients(*(sum(y.sin().sum() for y in f(x)) for f in (compiled, fn)), [x])


def test_a_hook_that_copies_an_activation_gets_an_error_and_no_zeros():
    model = perceptron()
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        loss = compile_whole(model)(sample(9, 16)).sum()
    with pytest.raises(RuntimeError, match="Fix:"):
        loss.backward()


def test_dropout_uses_the_same_mask_in_backward():
    x = torch.ones(1000, requires_grad=True)
    y = compile_whole(lambda x: F.dropout(x * 2, 0.5))(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)
    assert 400 < y.count_nonzero() < 600


def test_gradients_under_autocast():
    model, x = perceptron(), sample(9, 16)
    with torch.autocast("cpu", torch.bfloat16):
        losses = [f(x).float().square().sum() for f in (compile_whole(model), model)]
    for got, wanted in zip(
        *(torch.autograd.grad(y, model.parameters()) for y in losses), strict=True
    ):
        assert got.dtype == torch.float32
        assert (got - wanted).norm() <= 4 * torch.finfo(torch.bfloat16).eps * wanted.norm()


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(11, 16), layer, nn.Linear(16, 11), nn.Flatten(0, 1))
    ids = torch.randint(11, (4, 8, 6))
    return model, [(batch, batch.flip(1).flatten()) for batch in ids]


def convolutional():
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 8, 3, stride=2, padding=1),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 2),
    )
    return model, [(batch, batch.mean((2, 3)).argmax(1)) for batch in sample(4, 8, 2, 8, 8)]


@pytest.mark.parametrize(
    "build", [transformer, pytest.param(convolutional, marks=pytest.mark.slice)]
)
def test_fifty_steps_follow_eager(build):
    def train(model, wrap):
        step = wrap(lambda x, target: F.cross_entropy(model(x), target))
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), []
        for number in range(50):
            optimizer.zero_grad()
            loss = step(*batches[number % len(batches)])
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return torch.tensor(losses)

    model, batches = build()
    twin = copy.deepcopy(model)
    with counted() as rise:
        losses = train(model, compile_whole)
    torch.testing.assert_close(losses, train(twin, lambda step: step), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-3, atol=1e-3)
    assert losses[-4:].mean() < 0.8 * losses[:4].mean()
    assert rise["dispatches"] >= 100


DATA_PARALLEL = """
    import copy, socket, os, sys, torch, torch_webgpu
    import torch.distributed as dist
    from torch import nn

    # Under DistributedDataParallel, Dynamo skips a `forward` that is PyTorch's own.
    class Model(nn.ModuleList):
        def forward(self, x):
            for layer in self:
                x = layer(x).tanh()
            return x

    def work(rank):
        names = {name for _, name in socket.if_nameindex()}
        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if "lo" in names else "lo0"
        store = dist.FileStore(sys.argv[1], 2)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
        torch.manual_seed(0)
        model = Model([nn.Linear(8, 600), nn.Linear(600, 600), nn.Linear(600, 2)])
        twin, batches = copy.deepcopy(model), torch.randn(3, 2, 5, 8)
        # Buckets this small make Dynamo split the graph between them.
        parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
        compiled = torch.compile(parallel, backend="webgpu")
        optimizer = torch.optim.SGD([*model.parameters(), *twin.parameters()], lr=0.01)
        for batch in batches:
            optimizer.zero_grad()
            loss = compiled(batch[rank]).square().mean()
            forward = torch_webgpu.stats()["dispatches"]
            loss.backward()
            assert 0 < forward < torch_webgpu.stats()["dispatches"]
            twin(batch).square().mean().backward()
            optimizer.step()
        torch.testing.assert_close(model.state_dict(), twin.state_dict())
        dist.destroy_process_group()

    if __name__ == "__main__":
        # No GPU is open yet, and a fork need not import PyTorch again.
        method = "fork" if sys.platform == "linux" else "spawn"
        torch.multiprocessing.start_processes(work, nprocs=2, start_method=method)
"""


def test_distributed_data_parallel_in_two_processes(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(textwrap.dedent(DATA_PARALLEL))
    result = run_python(str(script), str(tmp_path / "store"))
    assert result.returncode == 0, result.stderr
