"""Complex tensors on the device, where conjugates and negatives may be lazy."""

import copy
import io

import pytest
import torch

from support.complex_numbers import assert_near, check_near, noise
from support.helpers import compile_whole, counted
from support.on_device import DEVICE

JOBS = {
    "numbers": lambda z, w: (1j - z) * 2.5 / (w + 9j) ** 2,
    "conjugates": lambda z, w: (z.conj() * w, z.conj().imag + 1, z.mH.clone(), z.conj_physical()),
    "matmul": lambda z, w: (z @ w, z @ w.conj(), z.conj() @ w, z.mH @ w, z[0].vdot(w[:, 0])),
    "pairs": lambda z, w: torch.view_as_complex(torch.view_as_real(z).flip(-1)) * w.real,
    "indexing": lambda z, w: torch.stack([z[[2, 0]], w[w.abs().sum(1).argsort()[:2]]]).sum(0),
    "transforms": lambda z, w: torch.fft.irfft2(torch.fft.rfft2(z.real) * w[:, :3].conj()),
    "stft": lambda z, w: torch.istft(
        torch.stft(z.real.flatten(), 4, 1, window=w[0].abs(), return_complex=True) * 1j,
        4,
        1,
        window=w[1].abs() + 1,
    ),
}


@pytest.mark.parametrize("name", JOBS)
def test_results_and_gradients(name):
    check_near(JOBS[name], noise(4, 4), noise(4, 4), roundings=16, on_device=True, gradients=True)


def write(z, w):
    z.mul_(w).add_(1j)
    z.imag.zero_()
    z.conj()[1].copy_(w[0])
    z.conj().imag[2].add_(w.real[3])
    z[0, 1:].copy_(w.conj()[1, :3])
    z.conj().addmm_(w, w.mH)
    z[3, 3] = 2 - 1j
    return torch.mul(z, w.conj(), out=w.new_empty(0)), z


@pytest.mark.parametrize("compiles", [False, True], ids=["eager", "compiled"])
def test_writes(compiles):
    def simple(z, w):
        z.mul_(w).imag[1:].add_(1)
        return z * 2

    fn, z, w = simple if compiles else write, noise(4, 4), noise(4, 4)
    ours = z.to(DEVICE), w.to(DEVICE)
    assert_near(((compile_whole(fn) if compiles else fn)(*ours), ours), (fn(z, w), (z, w)))


def test_a_compiled_backward_sees_a_lazy_conjugate():
    z, w, seed = (noise(5).to(DEVICE) for _ in range(3))
    result = compile_whole(torch.mul)(z.requires_grad_(), w)
    for each in (seed, seed, seed.conj()):
        (gradient,) = torch.autograd.grad(result, z, each, retain_graph=True)
        assert_near(gradient, each.cpu() * w.cpu().conj())


@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_transfers_copies_and_printing():
    z = noise(3, 4)
    with counted() as rise:
        ours = z.to(DEVICE)
        for view in (lambda z: z, lambda z: z.mH[1:], lambda z: z.conj().imag, torch.conj):
            assert torch.equal(view(ours).cpu(), view(z))
            assert torch.equal(view(z).to(DEVICE).cpu(), view(z))
        assert torch.equal(torch.empty_like(z).conj().copy_(ours), z)
        assert torch.equal(torch.empty_like(ours).conj().copy_(z).cpu(), z)
        assert torch.equal(ours.float().cpu(), z.real)
        assert ours[1, 2].conj().item() == z[1, 2].conj().item()
        assert torch.equal(copy.deepcopy(ours.conj()).cpu(), z.conj())
        torch.save(ours, file := io.BytesIO())
        assert torch.equal(torch.load(io.BytesIO(file.getvalue())).cpu(), z)
        assert repr(ours).split("]]")[0] == repr(z).split("]]")[0]
    assert rise["cpu_fallbacks"] == 0


def test_a_kaiser_window_is_made_on_the_device():
    # It is a quotient of exponentials of up to 12.
    assert_near(torch.kaiser_window(9, device=DEVICE), torch.kaiser_window(9), 24)


def test_a_complex_layer_trains():
    layer, z = torch.nn.Linear(3, 2, dtype=torch.complex64), noise(5, 3)
    ours = copy.deepcopy(layer).to(DEVICE)
    for model, x in ((layer, z), (ours, z.to(DEVICE))):
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        model(x).abs().sum().backward()
        optimizer.step()
    assert_near(list(ours.parameters()), list(layer.parameters()), 16)
