"""Each module path that the manual has shown still holds its names, and code of its own."""

import ast
import importlib
import inspect

import pytest
import torch

from support.helpers import check
from torch_webgpu._compiler.ops import registry
from torch_webgpu._compiler.ops.decompositions import decompositions, forget_table
from torch_webgpu.compiler.ops.pointwise import elementwise
from torch_webgpu.compiler.scalar import apply, where

DOCUMENTED = {
    "torch_webgpu": "adapters enable_device explain export invalidate load stats webgpu_backend",
    "torch_webgpu.compiler": "fuse_pointwise last_log lowering",
    "torch_webgpu.compiler.lowering": "DEBUG_LOWERING",
    "torch_webgpu.compiler.ops.pointwise": "elementwise",
    "torch_webgpu.compiler.scalar": "Scalar apply where",
    "torch_webgpu.compiler.webgpu_compiler": "webgpu_backend",
}


@pytest.mark.no_gpu
@pytest.mark.parametrize("path", DOCUMENTED)
def test_a_module_has_its_names_and_is_no_forwarder(path):
    module, names = importlib.import_module(path), set(DOCUMENTED[path].split())
    assert names <= set(dir(module))
    if not hasattr(module, "__path__"):
        nodes = ast.parse(inspect.getsource(module)).body
        functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        assert functions >= {name for name in names if inspect.isfunction(getattr(module, name))}
        assert functions


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_lowerings", dict(registry._lowerings))
    yield
    forget_table()


def test_a_users_formula_takes_the_place_of_a_decomposition(own_registry):
    assert torch.ops.aten.sinc.default in decompositions()
    calls = []

    @elementwise(torch.ops.aten.sinc, arity=1)
    def sinc(x):
        calls.append(x)
        return where(x.eq(0), 1, apply("sin", x * torch.pi) / (x * torch.pi))

    check(torch.sinc, torch.tensor([0, 0.25, -0.5]))
    assert calls


@pytest.mark.no_gpu
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: elementwise(torch.sin, arity=1), "not an operator"),
        (lambda: apply("sine", 1.0), "no scalar op 'sine'"),
        (lambda: where(False, 1, 2), "not a boolean Scalar"),
    ],
)
def test_a_mistake_in_a_formula_is_named(mistake, cause):
    with pytest.raises((TypeError, ValueError), match=f"{cause}.*Fix:"):
        mistake()
