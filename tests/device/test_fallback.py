"""Ops that the GPU cannot run: what the error says, and that its advice works."""

import copy

import pytest
import torch
from torch.autograd import grad

from support.helpers import counted
from support.on_device import DEVICE, UNSIGNED_RELU, assert_same

pytestmark = pytest.mark.slice


JOBS = {
    "in place": lambda x: x.cfloat().scatter_(0, x.argsort(0), 2, reduce="multiply").real,
    "out": lambda x: torch.logcumsumexp(x.cfloat(), 0, out=x.cfloat()).real,
    "reads memory": lambda x: torch.choose_qparams_optimized(x.flatten(), 16, 4, 0.5, 8)[0],
    "complex": lambda x: torch.view_as_complex(x.view(4, 2, 2)).conj().logcumsumexp(0).real,
    "sparse": lambda x: torch.sparse.softmax(x.relu().to_sparse(), 1).to_dense(),
    "unsigned": lambda x: x.abs().to(torch.uint64).relu().float(),
    "backward": lambda x: grad(x.requires_grad_().cfloat().logcumsumexp(0).norm(), x),
}


@pytest.mark.filterwarnings("ignore:torch-webgpu runs these ops on the CPU")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=UNSIGNED_RELU if name == "unsigned" else ()) for name in JOBS]
)
def test_the_advice_works(name, monkeypatch):
    x = torch.randn(4, 4)
    with pytest.raises(NotImplementedError, match="TORCH_WEBGPU_CPU_FALLBACK=1") as refusal:
        JOBS[name](x.to(DEVICE))
    message = str(refusal.value)
    assert __file__ in message and f'"{name}": lambda x' in message and "FX" not in message
    monkeypatch.setenv("TORCH_WEBGPU_CPU_FALLBACK", "1")
    with counted() as rise:
        assert_same(JOBS[name](x.to(DEVICE)), JOBS[name](x), terms=16, ulps=16)
    assert rise["cpu_fallbacks"] > 0


@pytest.mark.parametrize("dtype", [torch.float8_e5m2, torch.uint32])
def test_encoded_dtypes_can_be_held_and_copied(dtype):
    x = (torch.rand(3, 4) * 9).to(dtype)
    with counted() as rise:
        ours = x.to(DEVICE)
        for each in (ours, x):
            each[0, 1:].copy_(each[1, :3])
        assert ours.t()[1:].clone().tolist() == x.t()[1:].tolist()
    assert rise["cpu_fallbacks"] == 0


def test_a_sparse_buffer_moves_with_its_module():
    model, table = torch.nn.Linear(2, 2), torch.eye(3).flip(0).to_sparse()
    model.register_buffer("table", table)
    with counted() as rise:
        ours = copy.deepcopy(model.to(DEVICE, torch.float16)).table
        assert_same((ours.indices(), ours.values()), (table.indices(), table.values().half()))
    assert torch.equal(ours.cpu().to_dense(), table.to_dense()) and rise["cpu_fallbacks"] == 0


def test_the_fallback_is_not_advised_where_the_result_has_no_place():
    with pytest.raises(NotImplementedError, match=r"Fix: move the tensors to the CPU for it\.$"):
        torch.ones(2, 2, device=DEVICE).to_sparse_bsr(1)
