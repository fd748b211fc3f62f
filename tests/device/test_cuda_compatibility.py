"""What scripts that were written for CUDA expect of a device."""

import copy
import gc
import io
import pickle

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.utils.data import DataLoader

import torch_webgpu
from support.helpers import run_python
from support.on_device import DEVICE, assert_same

pytestmark = pytest.mark.slice


def tied_model():
    model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
    model[1].weight = model[0].weight
    return model


def test_tied_weights_stay_tied():
    model = tied_model().to(DEVICE)
    for each in (model, copy.deepcopy(model), copy.deepcopy(model).half().cpu()):
        assert each[0].weight is each[1].weight
    assert copy.deepcopy(model)[0].weight.data_ptr() != model[0].weight.data_ptr()


def reloaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


def test_saving_and_loading():
    state = tied_model().state_dict()
    ours = reloaded(state, map_location=DEVICE)
    assert_same(ours, state)
    assert_same(reloaded(ours), state)
    assert_same(pickle.loads(pickle.dumps(ours)), state)
    torch.testing.assert_close(reloaded(ours, map_location="cpu"), state)
    model = tied_model().to(DEVICE)
    model.load_state_dict(state)
    assert_same(model.state_dict(), state)


@pytest.mark.parametrize("duplicate", [reloaded, copy.deepcopy])
def test_copies_keep_views_together(duplicate):
    base = torch.arange(6.0, device=DEVICE)
    whole, part = duplicate((base, base[2:5]))
    part.zero_()
    assert (whole.tolist(), base.tolist()) == ([0, 1, 0, 0, 0, 5], list(range(6)))


def test_safetensors(tmp_path):
    state = nn.Linear(3, 2).state_dict()
    safetensors.torch.save_file({k: v.to(DEVICE) for k, v in state.items()}, tmp_path / "file")
    assert safetensors.torch.load_file(tmp_path / "file")["bias"].is_cpu
    loaded = safetensors.torch.load_file(tmp_path / "file", device=DEVICE)
    assert_same({name: loaded[name] for name in state}, dict(state))
    model = nn.Linear(3, 2).to(DEVICE)
    safetensors.torch.load_model(model, tmp_path / "file", device=f"{DEVICE}:0")
    assert_same(model.state_dict(), state)


def test_storages():
    storage = torch.tensor([1, 2, 3], dtype=torch.uint8, device=DEVICE).untyped_storage()
    assert storage.clone().tolist() == storage.cpu().tolist() == [1, 2, 3]
    storage.byteswap(torch.uint8)
    assert storage.new().nbytes() == 0
    assert torch.UntypedStorage(8, device=DEVICE).device == storage.device


def test_pinned_and_non_blocking_transfers():
    data = torch.arange(8.0)
    for workers in (0, 1):
        loader = DataLoader(data, 4, pin_memory=True, num_workers=workers)
        assert_same(torch.cat([batch.to(DEVICE, non_blocking=True) for batch in loader]), data)
    host = torch.empty(8, pin_memory=True)
    host.copy_(data.pin_memory().to(DEVICE), non_blocking=True)
    assert torch.equal(host, data)
    assert torch.equal(data.to(DEVICE).to("cpu", non_blocking=True), data)
    assert torch.equal(torch.linspace(0, 7, 8, pin_memory=True), data)
    assert torch.equal(torch.zeros_like(data.to(DEVICE), device="cpu", pin_memory=True), data * 0)


def test_random_numbers_follow_the_seed_and_spare_the_cpu():
    torch.manual_seed(1)
    on_cpu, state = torch.get_rng_state(), torch.webgpu.get_rng_state()
    first, second = (torch.randn(9, device=DEVICE) for _ in range(2))
    assert not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), on_cpu)
    for restart in (lambda: torch.webgpu.set_rng_state(state), lambda: torch.manual_seed(1)):
        restart()
        assert torch.equal(torch.randn(9, device=DEVICE), first)


def test_a_generator_of_ones_own():
    def draw(generator):
        options = {"generator": generator, "device": DEVICE}
        weights = torch.rand(50, **options)
        picks = torch.multinomial(weights, 5, generator=generator)
        numbers = (torch.randn(4, **options), torch.randint(99, (4,), **options))
        return [each.tolist() for each in (picks, torch.randperm(9, **options), *numbers)]

    state, generator = torch.webgpu.get_rng_state(), torch.Generator(DEVICE).manual_seed(3)
    twin = copy.deepcopy(generator)
    assert generator.device.type == DEVICE
    assert draw(generator) == draw(twin) != draw(generator)
    assert torch.equal(torch.webgpu.get_rng_state(), state)
    assert isinstance(generator, torch.Generator)
    assert isinstance(torch.default_generator, torch.Generator)
    assert torch.Generator().device.type == "cpu"


def test_memory_returns_to_the_pool_and_then_to_the_driver():
    gc.collect()
    torch.webgpu.empty_cache()
    torch.webgpu.reset_peak_memory_stats()
    used, reserved = torch.webgpu.memory_allocated(), torch.webgpu.memory_reserved()
    view = torch.ones(2**20, device=DEVICE)[5:]
    assert torch.webgpu.memory_allocated() == used + 2**22
    del view
    assert torch.webgpu.memory_allocated() == used
    assert torch.webgpu.max_memory_allocated() == used + 2**22
    assert torch.webgpu.memory_reserved() == reserved + 2**22
    torch.webgpu.empty_cache()
    assert torch.webgpu.memory_reserved() == reserved


def test_events():
    x = torch.ones(256, 256, device=DEVICE)
    start, end = (torch.webgpu.Event(enable_timing=True) for _ in range(2))
    with pytest.raises(ValueError, match="Fix:"):
        start.elapsed_time(end)
    start.record()
    x @ x
    end.record()
    end.synchronize()
    assert start.query() and end.query()
    assert start.elapsed_time(end) > 0 > end.elapsed_time(start)


def test_the_module_describes_the_device():
    torch_webgpu.enable_device()
    module = torch.webgpu
    assert (module.is_available(), module.device_count(), module.current_device()) == (True, 1, 0)
    assert module.get_device_name() in [adapter["name"] for adapter in torch_webgpu.adapters()]
    assert torch.accelerator.current_accelerator().type == DEVICE
    torch.accelerator.synchronize()


def test_only_the_call_registers_it_and_it_may_come_late():
    script = """
        import torch, torch_webgpu
        x = torch.ones(2, requires_grad=True)
        torch.compile(torch.sin, backend="webgpu")(x).sum().backward()
        assert not hasattr(torch, "webgpu")
        assert torch._C._get_privateuse1_backend_name() == "privateuseone"
        torch_webgpu.enable_device()
        alive = torch.ones(2, device="webgpu", requires_grad=True)
        (alive * 3).sum().backward()
        print(alive.grad.tolist())
        queued = alive * 2
    """
    finished = run_python("-c", script)
    assert (finished.returncode, finished.stdout) == (0, "[3.0, 3.0]\n"), finished.stderr


def test_another_owner_is_named():
    script = """
        import torch, torch_webgpu
        torch.utils.rename_privateuse1_backend("npu")
        torch_webgpu.enable_device()
    """
    assert "'npu' has taken it. Fix:" in run_python("-c", script).stderr
