"""Fourier transforms against eager in float64.

Each stage rounds its sums and its twiddles, so the error of a transform is a few roundings of its
norm at any length. Bluestein's algorithm takes three transforms.
"""

import itertools
import json
import math

import pytest
import torch
from hypothesis import given, settings, strategies
from torch import fft

from support.complex_numbers import assert_near, check_near, doubled, noise
from support.helpers import EPS, compile_whole, counted
from support.without_gpu import compile_without_gpu
from torch_webgpu._compiler.ops.complex_valued import radices

LENGTHS = [1, 2, 3, 8, 127, 131, 225, 400, 1024, 17 * 20, 2 * 509, 15_015, 65_536, 100_003]


@pytest.mark.sweep(0)
@pytest.mark.parametrize(
    ("kind", "length"),
    [
        pytest.param(*case, marks=[pytest.mark.slice] * (case == ("fft", 131)))
        for case in itertools.product(["fft", "rfft", "irfft"], LENGTHS)
    ],
)
def test_lengths(kind, length):
    rows = 5 if length < 2000 else 1
    x = noise(rows, length // 2 + 1 if kind == "irfft" else length)
    check_near(lambda x: getattr(fft, kind)(x, length) * 2, x.real if kind == "rfft" else x)


JOBS = {
    "ifft": lambda z: fft.ifft(z, 9, dim=1, norm="ortho"),
    "of reals": lambda z: fft.fft(z.imag, dim=0, norm="forward"),
    "fftn": lambda z: fft.fftn(z.conj().transpose(0, 2)),
    "rfft2": lambda z: fft.rfft2(z.real, (4, 70), dim=(2, 0)),
    "irfftn": lambda z: fft.irfftn(z, (4, 7), dim=(0, 1), norm="ortho"),
    "hfft": lambda z: fft.hfft(z),
    "ihfft2": lambda z: fft.ihfft2(z.real),
}


@pytest.mark.parametrize("name", JOBS)
def test_dimensions_scales_and_gradients(name):
    check_near(JOBS[name], noise(3, 6, 5), gradients=True)


@pytest.mark.parametrize("length", [6, 400, 262])
def test_the_ends_of_a_real_signals_spectrum_are_real(length):
    x = torch.randn(9, length)
    ends = compile_whole(fft.rfft)(x)[:, [0, -1]]
    assert torch.equal(ends.angle(), fft.rfft(x)[:, [0, -1]].angle().abs())


@pytest.mark.parametrize("lengths", [(10, 7, 101), (100, 9, 33, 2049, 5000)], ids=["short", "any"])
def test_one_program_serves_dynamic_lengths(lengths):
    def fn(x):
        return fft.rfft(x) if lengths[0] > 10 else fft.irfft(fft.rfft(x) * 1j, x.shape[-1])

    compiled = compile_whole(fn, dynamic=True)
    for number, length in enumerate(lengths):
        x = torch.randn(3, length)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert_near(compiled(x), fn(doubled(x)), 8)


def test_log_mel_features():
    def log_mel(audio, window, filters):
        power = torch.stft(audio, 400, 160, window=window, return_complex=True)[..., :-1].abs() ** 2
        spectrum = (filters @ power).clamp(min=1e-10).log10()
        return (torch.maximum(spectrum, spectrum.max() - 8) + 4) / 4

    args = torch.randn(2, 3200), torch.hann_window(400), torch.rand(80, 201)
    compiled = compile_whole(log_mel)
    assert_near(compiled(*args), log_mel(*doubled(args)))
    with counted() as rise:
        compiled(*args)
    assert rise["dispatches"] <= 7


@pytest.mark.parametrize("name", ["bartlett", "blackman", "hamming", "hann", "kaiser"])
def test_windows(name):
    def windows():
        window = getattr(torch, f"{name}_window")
        return [window(9), window(8, False), window(1), window(0)]

    # Each is a sum of up to three terms of at most 1. Kaiser's is a quotient of exponentials of 12.
    atol = (24 if name == "kaiser" else 4) * EPS
    torch.testing.assert_close(compile_whole(windows)(), windows(), rtol=0, atol=atol)


def test_stft_and_back():
    def filtered(audio):
        window = torch.hann_window(32, dtype=audio.dtype)
        frames = torch.stft(audio, 32, 8, window=window, return_complex=True)
        return torch.istft(frames * frames.abs().sigmoid(), 32, 8, window=window, length=200)

    check_near(filtered, torch.randn(2, 200), gradients=True)


@pytest.mark.parametrize(("samples", "kernels"), [(3200, 2), (1 << 20, 3)])
def test_a_long_signal_is_padded_once_for_all_its_frames(samples, kernels):
    def spectrogram(audio, window):
        return torch.stft(audio, 400, 160, window=window, return_complex=True).abs()

    found = compile_without_gpu(spectrogram, torch.zeros(2, samples), torch.ones(400))
    program = json.loads(found.low_ir)
    assert len(program["kernels"]) - program.get("preprocessing", 0) == kernels


@pytest.mark.parametrize("length", [2**22, 4_000_037])
def test_memory_is_linear_and_stages_are_few(length):
    program = compile_without_gpu(fft.fft, torch.zeros((), dtype=torch.complex64).expand(length))
    buffers = json.loads(program.low_ir)["buffers"]
    assert max(each["len"] for each in buffers) <= 7 * length
    assert program.counts["kernels"] <= (10 if length == 2**22 else 36)


@pytest.mark.parametrize("fn", [fft.fft, fft.ifft, lambda z: fft.irfft(z, z.shape[1])])
@pytest.mark.parametrize(("length", "kernels"), [(4096, 1), (17 * 19 * 23, 3)])
def test_a_transform_is_one_kernel_or_one_for_each_gemm(length, kernels, fn):
    program = json.loads(compile_without_gpu(fn, noise(8, length)).low_ir)
    assert len(program["kernels"]) - program.get("preprocessing", 0) == kernels


def test_a_real_transform_takes_one_pass_over_memory():
    program = json.loads(compile_without_gpu(fft.rfft, torch.zeros(8, 4096)).low_ir)
    assert len(program["kernels"]) == 1


@pytest.mark.sweep(0)
@pytest.mark.parametrize("length", [2, 6, 40, 1200, 2**14, 2 * 3**9])
def test_the_whole_spectrum_of_real_columns_and_a_write_in_place(length):
    def fn(x, total):
        total = total.clone()
        return fft.fft(x, dim=0), fft.ihfft(x, dim=0), total.add_(fft.rfft(x.mT))

    check_near(fn, torch.randn(length, 3), noise(3, length // 2 + 1))


@pytest.mark.sweep(0)
@pytest.mark.parametrize("length", [4, 26, 77, 512, 1000, 6000, 2 * 3**9])
def test_rows_and_columns_that_fill_no_whole_workgroup(length):
    def fn(z, x):
        return fft.ifft(z, dim=0), fft.irfft(fft.rfft(x, norm="ortho"), length, norm="ortho")

    check_near(fn, noise(length, 5), torch.randn(7, length))


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(strategies.integers(2, 2**30))
def test_radices_multiply_to_the_length(length):
    split, padded = radices.radices(length), radices.radices_covering(length)
    assert split is None or math.prod(split) == length
    assert length <= math.prod(padded) <= length * 9 / 8
    assert max((split or []) + padded) <= radices.LARGEST_RADIX
