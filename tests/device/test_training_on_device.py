"""Autograd, optimizers and autocast on the device, eagerly and compiled."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from support.helpers import compile_whole, counted
from support.on_device import DEVICE, assert_same

each_way = pytest.mark.parametrize("wrap", [lambda m: m, compile_whole], ids=["eager", "compiled"])


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2)
        )
        self.norm, self.head = nn.LayerNorm(9), nn.Linear(36, 3)

    def forward(self, images):
        x = self.norm(self.features(images).flatten(2))[:, None]
        return self.head(F.scaled_dot_product_attention(x, x, x).flatten(1))


def train(model, forward, make_optimizer, batches):
    optimizer, losses = make_optimizer(model.parameters()), []
    device = next(model.parameters()).device
    for images, labels in batches:
        optimizer.zero_grad()
        loss = F.cross_entropy(forward(images.to(device)), labels.to(device))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def batches(count):
    return [(torch.randn(6, 2, 8, 8), torch.randint(3, (6,))) for _ in range(count)]


OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.05, momentum=0.9, weight_decay=0.01),
    "adamw": lambda weights: torch.optim.AdamW(weights, 0.01),
    "fused adamw": lambda weights: torch.optim.AdamW(weights, 0.01, fused=True),
}


@each_way
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_follows_the_cpu(wrap, optimizer):
    theirs, data = Classifier(), batches(8)
    ours = copy.deepcopy(theirs).to(DEVICE)
    with counted() as rise:
        losses = train(ours, wrap(ours), OPTIMIZERS[optimizer], data)
    assert rise["bytes_downloaded"] == 0
    assert_same(losses, train(theirs, theirs, OPTIMIZERS[optimizer], data), absolute=1e-4)
    assert_same(ours.state_dict(), theirs.state_dict(), absolute=1e-3)


def test_a_compiled_optimizer_step():
    def compiled_adamw(weights):
        optimizer = OPTIMIZERS["adamw"](weights)
        optimizer.step = torch.compile(optimizer.step, backend="webgpu")
        return optimizer

    theirs, data = Classifier(), batches(4)
    ours = copy.deepcopy(theirs).to(DEVICE)
    expected = train(theirs, theirs, OPTIMIZERS["adamw"], data)
    assert_same(train(ours, ours, compiled_adamw, data), expected, absolute=1e-4)


@each_way
def test_memory_is_flat_over_a_thousand_steps(wrap):
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1)).to(DEVICE)
    forward, optimizer = wrap(model), torch.optim.AdamW(model.parameters())
    seen = []
    for step in range(1000):
        optimizer.zero_grad()
        forward(torch.randn(4, 8).to(DEVICE)).square().mean().backward()
        optimizer.step()
        if step % 100 == 10:
            seen.append((torch.webgpu.memory_allocated(), torch.webgpu.memory_reserved()))
    assert all(now <= first for each in seen for now, first in zip(each, seen[0], strict=True))


@each_way
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(wrap, dtype):
    def run(x, weight):
        with torch.autocast(DEVICE, dtype):
            hidden = F.linear(x, weight)
            return hidden, hidden.softmax(-1)

    x, weight = torch.randn(4, 8), torch.randn(5, 8, requires_grad=True)
    ours = weight.detach().to(DEVICE).requires_grad_()
    hidden, shares = wrap(run)(x.to(DEVICE), ours)
    expected = F.linear(x.to(dtype), weight.to(dtype))
    assert_same(hidden, expected, ulps=1, terms=8)
    assert_same(shares, hidden.cpu().float().softmax(-1), terms=5)
    hidden.sum().backward()
    expected.sum().backward()
    assert_same(ours.grad, weight.grad, absolute=8 * torch.finfo(dtype).eps)


def test_the_gradient_scaler_skips_an_overflow():
    weight = torch.ones(2, device=DEVICE, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.25)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=4.0, growth_interval=1)
    for factor, value, scale in [(torch.inf, 1.0, 2.0), (1.0, 0.75, 4.0)]:
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert (weight.tolist(), scaler.get_scale()) == ([value] * 2, scale)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers(kind):
    theirs, x = kind(3, 4, batch_first=True), torch.randn(2, 5, 3)
    ours = copy.deepcopy(theirs).to(DEVICE)
    ours(x.to(DEVICE))[0].sum().backward()
    theirs(x)[0].sum().backward()
    assert_same(*([p.grad for p in model.parameters()] for model in (ours, theirs)), terms=64)


def test_checkpointing_repeats_the_dropout_mask():
    x = torch.ones(64, device=DEVICE, requires_grad=True)
    y = checkpoint(lambda x: F.dropout(x, 0.5) * x, x, use_reentrant=False)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 64
    assert torch.equal(x.grad, 2 * y)


def test_hooks_see_and_change_gradients():
    x = torch.ones(2, device=DEVICE, requires_grad=True)
    x.register_hook(lambda gradient: gradient * 3)
    (x * 2).sum().backward()
    assert x.grad.tolist() == [6, 6]


@pytest.mark.parametrize("place", ["tensor", "node"])
def test_an_error_in_a_hook_reaches_the_caller(place):
    def fail(*gradients):
        raise KeyError("from the hook")

    y = torch.ones(2, device=DEVICE, requires_grad=True) * 2
    (y if place == "tensor" else y.grad_fn).register_hook(fail)
    with pytest.raises(KeyError, match="from the hook"):
        y.sum().backward()


@each_way
@pytest.mark.parametrize("longest", [1024, pytest.param(2048, marks=pytest.mark.slow)])
def test_attention_takes_memory_linear_in_length(wrap, longest):
    def peak(length):
        inputs = [torch.randn(1, 1, length, 4, device=DEVICE, requires_grad=True) for _ in "qkv"]
        torch.webgpu.reset_peak_memory_stats()
        before = torch.webgpu.memory_allocated()
        attend(*inputs, is_causal=True).sum().backward()
        return torch.webgpu.max_memory_allocated() - before

    attend = wrap(F.scaled_dot_product_attention)
    # The scores alone would take 4 · length² bytes.
    assert all(peak(length) <= 2048 * length for length in (512, longest))


@pytest.mark.parametrize("device", [DEVICE, "cpu"])
def test_backward_sees_an_input_as_it_was_before_its_update(device):
    def run(x, scale):
        result = (x * (scale[1:] + 1).to(x.device)).sin()
        scale.mul_(2)
        return result

    x, scale = torch.ones(2, device=DEVICE, requires_grad=True), torch.ones(3, device=device)
    compile_whole(run)(x, scale).sum().backward()
    assert_same(x.grad, 2 * torch.full((2,), 2.0).cos())
    assert scale.tolist() == [2, 2, 2]
