"""Compiled linear algebra, on matrices so well conditioned that errors stay those of a sum."""

import functools
import json

import pytest
import torch
from torch import linalg

import torch_webgpu
from support.helpers import NAN, assert_close, check, compile_whole, sample
from support.without_gpu import compile_without_gpu
from torch_webgpu import _native

SIZE = 5


def dominant(*batch, size=SIZE):
    """Its eigenvalues and its singular values are far apart."""
    return sample(*batch, size, size) / 4 + torch.arange(2.0, 2 + 2 * size, 2).diag()


def projectors(vectors, weights):
    """A function of the vectors that ignores their signs."""
    return vectors * weights[..., None, :].sin() @ vectors.mT


def of_svd(a):
    u, values, vh = linalg.svd(a[..., :-1], full_matrices=False)
    return u * values[..., None, :].sin() @ vh


def of_eig(a):
    values, vectors = linalg.eig(a)
    return (vectors * values[..., None, :].sin() @ linalg.inv(vectors)).real


FUNCTIONS = {
    "cholesky": lambda a: linalg.cholesky(a @ a.mT, upper=True),
    "cholesky_solve": lambda a: torch.cholesky_solve(a[..., :2].cos(), a.tril()),
    "det": lambda a: (linalg.det(a.roll(1, -1)), linalg.det(a.mT)),
    "eig": of_eig,
    "eigh": lambda a: projectors(*reversed(linalg.eigh((a + a.mT) / 8))),
    "inv": lambda a: linalg.inv(a.roll(2, -2)),
    "lu": lambda a: linalg.lu(a.roll(1, -2)[..., :-2])[1:],
    "matrix_exp": lambda a: linalg.matrix_exp(a / 3),
    "nuclear_norm": lambda a: linalg.matrix_norm(a, "nuc"),
    "pinv": lambda a: linalg.pinv(a[..., :-1]),
    "qr": lambda a: tuple(linalg.qr(a[..., :-1])),
    "slogdet": lambda a: linalg.slogdet(a.roll(1, -1)).logabsdet,
    "solve": lambda a: linalg.solve(a[0].roll(1, -1), a.cos(), left=False),
    "solve_triangular": lambda a: linalg.solve_triangular(a, a[0].cos(), upper=True),
    "svd": of_svd,
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_and_gradients(name):
    def observe(function, a):
        a = a.clone().requires_grad_()
        results = function(a)
        results = results if isinstance(results, tuple) else (results,)
        seeds = [torch.arange(x.numel()).sin().view(x.shape).to(x.dtype) for x in results]
        return *results, *torch.autograd.grad(results, a, seeds)

    a, function = dominant(2), FUNCTIONS[name]
    pairs = zip(observe(compile_whole(function), a), observe(function, a.double()), strict=True)
    for actual, expected in pairs:
        assert_close(actual.contiguous(), expected.float().contiguous(), terms=SIZE**3)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("dynamic", [False, True])
def test_results_lie_as_on_the_cpu(dynamic):
    def factor(a):
        return *linalg.lu_factor_ex(a), *linalg.qr(a), linalg.solve(a, a, left=False)

    check(factor, dominant(2), dynamic=dynamic, terms=SIZE**3)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        (linalg.cholesky, -1, r"element 1\).*order 3 is not positive-definite"),
        (linalg.inv, 0, r"element 1\).*diagonal element 3 is zero"),
        (lambda a: linalg.inv_ex(a, check_errors=True)[0], 0, "diagonal element 3 is zero"),
        (linalg.svdvals, NAN, "non-finite values"),
        (linalg.eigvalsh, NAN, "failed to converge"),
    ],
    ids=["cholesky", "inv", "inv_ex", "svd", "eigh"],
)
def test_a_failure_raises_what_pytorch_raises(function, value, message, requires_grad):
    good = torch.eye(SIZE).repeat(2, 1, 1)
    bad = good.clone()
    bad[1, 2, 2] = value
    compiled = compile_whole(lambda a: function(a))
    with pytest.raises(linalg.LinAlgError, match=message):
        compiled(bad.requires_grad_(requires_grad))
    assert torch.equal(compiled(good.requires_grad_(requires_grad)), function(good))


def test_a_factorization_of_a_weight_follows_the_weight():
    layer = torch.nn.Linear(SIZE, SIZE)
    compiled = compile_whole(lambda x: linalg.solve_ex(layer.weight, x)[0] + layer.weight.det())
    with torch.no_grad():
        for weight in (dominant() / 4, dominant() / 5):
            layer.weight.copy_(weight)
            for x in sample(2, SIZE):
                assert_close(compiled(x), linalg.solve(weight, x) + weight.det(), terms=SIZE**3)


@pytest.mark.no_gpu
def test_the_program_does_not_grow_with_the_matrix():
    def length(size):
        compiled = compile_without_gpu(lambda a: linalg.inv_ex(a), torch.empty(size, size))
        kernels = json.loads(compiled.low_ir)["kernels"]
        return sum(len(kernel["bodies"]) or 1 for kernel in kernels)

    assert length(2048) == length(40) > length(32) == length(8)


@pytest.mark.no_gpu
def test_one_kernel_fills_both_operands_of_a_routine():
    a, b = torch.empty(20_000, 8, 8), torch.empty(20_000, 8, 1)
    compiled = compile_without_gpu(functools.partial(linalg.solve_triangular, upper=True), a, b)
    kernels = json.loads(compiled.low_ir)["kernels"]
    assert [len(kernel["bodies"]) for kernel in kernels] == [2, 0, 1]


def test_a_matrix_that_is_too_large_is_refused():
    with pytest.raises(Exception, match=r"(?s)too large.*Fix: "):
        compile_whole(lambda x: torch.geqrf(x.expand(4_000_000, 1)))(torch.ones(1))


class Inverse(torch.nn.Module):
    def forward(self, a):
        return linalg.inv(a)


def test_a_file_reports_a_singular_matrix_as_a_fault(tmp_path):
    torch_webgpu.export(Inverse(), (dominant(),), path := tmp_path / "model.safetensors")
    model = torch_webgpu.load(path)
    with pytest.raises(IndexError):
        model(torch.ones(SIZE, SIZE))
    assert torch.equal(model(2 * torch.eye(SIZE)), torch.eye(SIZE) / 2)


@pytest.mark.no_gpu
def test_a_routine_takes_only_its_own_operands():
    program = json.loads(compile_without_gpu(lambda a: linalg.cholesky_ex(a), dominant()).low_ir)
    (kernel,) = (kernel for kernel in program["kernels"] if "routine" in kernel)
    for operands in ([], [0], [0, *kernel["operands"]]):
        kernel["operands"] = operands
        with pytest.raises(ValueError, match="routine takes other operands"):
            _native.Program(json.dumps(program).encode())
