"""Complex inputs, results, weights and states are pairs of reals in a file."""

import pytest
import torch
from torch.export import Dim

import torch_webgpu
from support.complex_numbers import assert_near, noise


class Filter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gains = torch.nn.Parameter(noise(12))
        self.register_buffer("turns", noise(12).conj())
        self.register_buffer("total", torch.zeros(12, dtype=torch.complex64))

    def forward(self, z):
        spectrum = torch.fft.fft(z) * self.gains * self.turns
        self.total += spectrum.sum(0)
        return spectrum + self.total, spectrum.abs()


def test_complex_tensors_in_every_role(path):
    model = Filter()
    torch_webgpu.export(model, (noise(3, 12),), path, dynamic_shapes=({0: Dim("rows", max=9)},))
    loaded = torch_webgpu.load(path)
    for z in (noise(3, 12), noise(12, 5).mH):
        with torch.no_grad():
            assert_near(loaded(z), model(z), 8)
    with pytest.raises(ValueError, match=r"dtype torch.float32.*Fix:"):
        loaded(torch.randn(3, 12, 2))


class Spectrum(torch.nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).abs()


@pytest.mark.sweep(0)
def test_a_transform_of_a_dynamic_length(path):
    shapes = ({0: Dim("samples", min=4, max=9000)},)
    torch_webgpu.export(Spectrum(), (torch.randn(128),), path, dynamic_shapes=shapes)
    loaded = torch_webgpu.load(path)
    for x in map(torch.randn, (128, 5, 8999)):
        assert_near(loaded(x), Spectrum()(x.double()), 8)
