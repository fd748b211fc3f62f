"""Pointwise fusion as an FX pass, on graphs from each of PyTorch's tracers."""

import contextlib
import copy
import operator

import pytest
import torch
import torch.nn.functional as F
from torch import fx, nn

import torch_webgpu.compiler
from support.helpers import check, check_call, sample, whole
from torch_webgpu._torch.fx_nodes import _POINTWISE
from torch_webgpu.compiler import fuse_pointwise


class Function(nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, x, y):
        return self.fn(x, y)


def through_symbolic_trace(module, args, rewrite):
    return rewrite(fx.symbolic_trace(module))


def through_dynamo(module, args, rewrite):
    compiled = torch.compile(module, backend=lambda gm, _: rewrite(gm), fullgraph=True)
    with torch.no_grad():
        compiled(*copy.deepcopy(args))
    return compiled


def through_export(module, args, rewrite):
    return rewrite(torch.export.export(module, copy.deepcopy(args)).module())


@pytest.fixture(params=[through_symbolic_trace, through_dynamo, through_export])
def fuse(request):
    """Traces, fuses and checks a module. Returns the count of groups, and the nodes that stayed."""

    def run(module, *args):
        if not isinstance(module, nn.Module):
            module = Function(module)
        log, stayed = {}, []

        def rewrite(gm):
            before = {node: (node.op, node.target) for node in gm.graph.nodes}
            assert fuse_pointwise(gm) is gm
            log.update(torch_webgpu.compiler.last_log)
            gm.graph.lint()
            for node in gm.graph.nodes:
                if node in before and node.op.startswith("call"):
                    assert (node.op, node.target) == before[node]
                    stayed.append(node.name)
            return gm

        rewritten = request.param(module, args, rewrite)
        groups = log["pointwise_groups"]
        rise = check_call(rewritten, module, *args, terms=8, dispatches=False)
        assert rise["dispatches"] == groups
        return groups, [name for name in stayed if "guards" not in name]

    return run


def test_a_connected_group_becomes_one_call(fuse):
    assert fuse(lambda x, y: torch.sin(x) + torch.cos(y) * 2, sample(5, 7), sample(7)) == (1, [])


def test_methods_functions_operators_and_keywords(fuse):
    def fn(x, y):
        z = torch.add(x.tanh(), other=-y, alpha=2)
        return torch.where(z > 0, F.gelu(z, approximate="tanh"), 1 - F.relu(x) / 3)

    assert fuse(fn, sample(5, 7), sample(5, 7)) == (1, [])


def test_a_group_with_several_results(fuse):
    def fn(x, y):
        total = x + y
        return total, total.relu(), total * x

    assert fuse(fn, sample(5, 7), sample(5, 7)) == (1, [])


def test_a_lone_op_stays(fuse):
    assert fuse(lambda x, y: torch.sin(x) @ y, sample(5, 7), sample(7, 3)) == (0, ["sin", "matmul"])


def test_other_nodes_stay(fuse):
    def fn(x, y):
        return torch.linalg.matrix_exp(x * y / 8).tanh() + 1

    assert fuse(fn, sample(4, 4), sample(4, 4)) == (2, ["linalg_matrix_exp"])


def test_no_group_closes_a_cycle(fuse):
    def fn(x, y):
        z = x * 2 + 1
        return (z @ y) * z - 3

    assert fuse(fn, whole(5, 5), whole(5, 5)) == (2, ["matmul"])


def test_no_two_groups_close_a_cycle_between_them(fuse):
    def fn(x, y):
        a, b = x * 2, y * 3
        return a + torch.cumsum(b, 0), b + torch.cumsum(a, 0)

    groups, _ = fuse(fn, whole(5, 5), whole(5, 5))
    assert groups <= 1


def test_reads_stay_on_their_side_of_an_in_place_op(fuse):
    def fn(x, y):
        before = x * 2 + y
        x.t().add_(1)
        return (before + x) * 3

    groups, stayed = fuse(fn, whole(5, 5), whole(5, 5))
    assert groups >= 1
    assert "t" in stayed


def test_inplace_keyword_is_respected(fuse):
    def fn(x, y):
        z = x * 2 + y
        before = z * 3
        F.relu(z, inplace=True)
        return before - z

    groups, _ = fuse(fn, whole(5, 5), whole(5, 5))
    assert groups >= 1


def test_arithmetic_on_sizes_is_not_tensor_work(fuse):
    def fn(x, y):
        return (x * y + 1).reshape(x.shape[0] * x.shape[1] + 0)

    assert fuse(fn, whole(5, 7), whole(5, 7))[0] == 1


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(7, 7)
        self.scale = nn.Parameter(sample(7))

    def forward(self, x):
        y = self.linear(x)
        return torch.sigmoid(y) * y * self.scale


def test_submodules_and_parameters(fuse):
    groups, stayed = fuse(Gated(), sample(5, 7))
    assert (groups, len(stayed)) == (1, 1)


def test_a_traced_graph_takes_any_shape_and_dtype():
    module = Function(lambda x, y: (x + y).abs() * 2)
    gm = fuse_pointwise(fx.symbolic_trace(module))
    for shape, dtype in [((3,), torch.float32), ((4, 5), torch.int64), ((2, 9), torch.float16)]:
        rise = check_call(gm, module, whole(*shape, dtype=dtype), whole(shape[-1], dtype=dtype))
        assert rise["dispatches"] == 1


def test_more_groups_than_dynamo_would_recompile():
    def fn(x, y):
        for step in range(12):
            x = torch.flip(x * -1 + step, [0])
        return x

    gm = fuse_pointwise(fx.symbolic_trace(Function(fn)))
    assert torch_webgpu.compiler.last_log["pointwise_groups"] == 12
    assert check_call(gm, fn, whole(5), whole(5))["dispatches"] == 12


def test_a_second_pass_changes_nothing():
    gm = fuse_pointwise(fx.symbolic_trace(Function(lambda x, y: (x + y).relu())))
    code = gm.code
    assert fuse_pointwise(gm).code == code


def switches_grad_mode(x, y):
    z = x * 2 + 1
    with torch.no_grad():
        frozen = z * y - 1
    return (z + frozen) * 3


# Dynamo hides this warning of its own, but not from a filter that makes it an error.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
def test_no_work_crosses_a_change_of_grad_mode():
    compiled = torch.compile(switches_grad_mode, backend=lambda gm, _: fuse_pointwise(gm))
    x, y = whole(5).requires_grad_(), whole(5)
    assert torch.autograd.grad(compiled(x, y).sum(), x)[0].tolist() == [6] * 5


@pytest.mark.parametrize(
    "effect",
    [
        lambda x, y: torch.rand_like(x),
        lambda x, y: F.dropout(x),
        lambda x, y: F.relu(x, True),
        lambda x, y: torch.neg(y, out=x),
        lambda x, y: F.batch_norm(x, y, y, training=True),
        lambda x, y: x.__setitem__(0, 1),
    ],
    ids=["rand", "dropout", "inplace", "out", "statistics", "setitem"],
)
def test_no_group_spans_an_effect(effect):
    def fn(x, y):
        before = x * y
        effect(x, y)
        return before + 1

    gm = fx.symbolic_trace(Function(fn))
    code = gm.code
    assert fuse_pointwise(gm).code == code


def test_activation_modules_fuse_unless_they_work_in_place():
    model = nn.Sequential(nn.Tanh(), nn.GELU(), nn.ReLU(inplace=True), nn.Sigmoid())
    gm = fuse_pointwise(fx.symbolic_trace(model))
    assert check_call(gm, model, sample(5), terms=8)["dispatches"] == 1
    assert [node.target for node in gm.graph.nodes][-3:-1] == ["2", "3"]


def test_a_fused_graph_takes_many_signatures_and_can_be_copied():
    module = Function(lambda x, y: x * y + 1)
    gm = fuse_pointwise(fx.symbolic_trace(module))
    for rank in range(10):
        assert check_call(gm, module, whole(*[1] * rank), whole(2))["dispatches"] == 1
    assert check_call(copy.deepcopy(gm), module, whole(2), whole(2))["dispatches"] == 1


def test_the_compiler_has_every_op_that_counts_as_pointwise():
    def fn(x, y):
        flag = x > y
        special = {
            "where": (flag, x, y), "masked_fill": (x, flag, 2), "clamp": (x, y), "clip": (x, y),
        }  # fmt: skip
        results = {}
        for name, op in ops.items():
            a, b = (flag, x < 0.5) if name in logical else (x, y)
            results[name] = op(*special.get(name, (a, b, x)[: arities[name]]))
        return results

    def arity(name, op):
        for count in (1, 2, 3):
            with contextlib.suppress(TypeError, RuntimeError):
                op(*[torch.ones(1, dtype=torch.bool if name in logical else None)] * count)
                return count

    homes = (torch, F, torch.Tensor, operator)
    logical = {name for name in _POINTWISE if "bitwise" in name} | {"and", "or", "xor", "invert"}
    ops = {}
    for name in sorted(_POINTWISE):
        found = (getattr(home, name, None) for home in homes)
        ops[name] = next(filter(callable, found), None) or getattr(operator, name + "_")
    arities = {name: arity(name, op) for name, op in ops.items()}
    check(fn, torch.rand(5) / 2 + 0.25, torch.rand(5) + 0.25, terms=16)


def test_a_plain_module_is_refused_with_a_fix():
    with pytest.raises(TypeError, match="Fix:"):
        fuse_pointwise(nn.ReLU())


def test_a_dtype_that_the_gpu_lacks_stays_in_the_graph():
    def fn(x):
        return (x + 1).view(torch.bits16).view(torch.float32)

    x = torch.arange(4.0)
    traced = torch.fx.experimental.proxy_tensor.make_fx(fn, tracing_mode="fake")(x)
    assert torch.equal(fuse_pointwise(traced)(x), fn(x))
