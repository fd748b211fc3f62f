"""The ways to reach the backend, and how it gets on with the rest of Dynamo."""

import copy

import pytest
import torch
from torch import nn

import torch_webgpu
from support.helpers import (
    assert_close,
    check_call,
    compile_whole,
    counted,
    run_python,
    sample,
    whole,
)
from torch_webgpu.compiler.webgpu_compiler import webgpu_backend


def affine(x):
    return x * 2 + 1


@pytest.mark.parametrize(
    "backend",
    ["webgpu", "webgpu_backend", webgpu_backend],
    ids=["name", "alias", "function"],
)
def test_backend_spellings(backend):
    check_call(torch.compile(affine, backend=backend, fullgraph=True), affine, whole(5))


def test_the_package_exports_the_backend():
    assert torch_webgpu.webgpu_backend is webgpu_backend


def test_as_a_decorator():
    @torch.compile(backend=webgpu_backend)
    def decorated(x):
        return x * 2 + 1

    check_call(decorated, affine, whole(5))


def test_the_name_works_without_an_import():
    result = run_python(
        "-c",
        """
        import sys, torch
        print(torch.compile(lambda x: x * 2, backend="webgpu")(torch.ones(2)).tolist())
        print(sys.modules["torch_webgpu"].stats()["dispatches"])
        """,
    )
    assert result.stdout.splitlines() == ["[2.0, 2.0]", "1"], result.stderr


def test_disable_runs_eagerly():
    x = whole(5)
    with counted() as rise:
        result = torch.compile(affine, backend="webgpu", disable=True)(x)
    assert_close(result, affine(x))
    assert rise["dispatches"] == 0


def test_both_sides_of_a_graph_break_run_on_the_gpu():
    def fn(x):
        y = x * 2
        torch._dynamo.graph_break()
        return y + x

    assert check_call(torch.compile(fn, backend="webgpu"), fn, whole(5))["dispatches"] == 2


def test_a_branch_on_the_data():
    def fn(x):
        return x * 2 if x.sum() > 0 else x - 1

    compiled = torch.compile(fn, backend="webgpu")
    for sign in (1, -1, 1):
        assert check_call(compiled, fn, sign * torch.ones(5))["dispatches"] == 2


def test_python_loops_and_nested_containers():
    def fn(batch, steps):
        x = batch["x"]
        for step in range(steps):
            x = x * batch["scales"][step % 2] + step
        return {"x": x, "same again": x, "input": batch["x"], "steps": steps}

    check_call(compile_whole(fn), fn, {"x": whole(5), "scales": [whole(5), whole()]}, 4)


def test_a_graph_of_nothing_but_views():
    def fn(x):
        return x.t()[1:], x.view(-1)

    check_call(compile_whole(fn), fn, whole(3, 4), dispatches=False)


@pytest.mark.parametrize(
    "mode", [torch.enable_grad, torch.inference_mode], ids=["grad", "inference"]
)
def test_forward_is_right_without_no_grad(mode):
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16, 8),
        nn.LayerNorm(8),
        nn.GELU(),
        nn.Dropout(),
    ).eval()
    with mode(), counted() as rise:
        x = sample(3, 2, 6, 6)
        assert_close(compile_whole(model)(x), model(x), terms=64)
    assert rise["dispatches"] > 0


def test_a_transformer_layer_without_no_grad():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    model = nn.Sequential(nn.Embedding(11, 16), layer)
    ids = torch.randint(11, (2, 5))
    with counted() as rise:
        assert_close(compile_whole(model)(ids), copy.deepcopy(model)(ids), terms=64)
    assert rise["dispatches"] > 0
