"""Enabling the device leaves code that only uses the CPU as it was."""

import copy
import inspect
import pickle

import pytest
import torch
from torch.overrides import TorchFunctionMode

from support.helpers import compile_whole
from support.on_device import DEVICE

#: These are taken before the device is enabled.
EARLIER = {name: getattr(torch, name) for name in ("zeros", "tensor", "rand_like", "Generator")}
EARLIER_TYPES = (torch.Event, torch.Stream, torch.accelerator.synchronize, torch.Tensor.pin_memory)


def test_what_is_patched_pickles_and_copies_without_naming_us():
    factories = [getattr(torch, name) for name in EARLIER]
    methods = [torch.Tensor.new_zeros, torch.UntypedStorage.resize_, torch.UntypedStorage.new]
    methods += [torch.Event.record, torch.Stream.query, torch.Tensor.__dlpack_device__]
    for each in (*factories, *methods, *EARLIER_TYPES):
        assert b"webgpu" not in pickle.dumps(each)
        assert pickle.loads(pickle.dumps(each)) is each
        assert copy.deepcopy(each) is each
    generator = torch.Generator().manual_seed(4)
    assert pickle.loads(pickle.dumps(generator)).initial_seed() == 4


def test_what_was_taken_earlier_still_matches():
    table = {each: name for name, each in EARLIER.items()}
    for name, earlier in EARLIER.items():
        assert getattr(torch, name) == earlier and table[getattr(torch, name)] == name
    now = (torch.Event, torch.Stream, torch.accelerator.synchronize, torch.Tensor.pin_memory)
    assert all(a is b for a, b in zip(EARLIER_TYPES, now, strict=True))
    assert inspect.isbuiltin(torch.zeros) and torch.zeros.__name__ == "zeros"
    assert issubclass(type(torch.default_generator), torch.Generator)


def test_a_factory_in_a_class_is_no_method():
    class Config:
        initializer = torch.ones

    assert Config().initializer(2).tolist() == [1, 1]


def test_modes_and_subclasses_know_a_factory_by_its_identity():
    seen = []

    class Watching(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    x = torch.ones(2).as_subclass(Watched)
    with Watching():
        torch.zeros(2)
        torch.ones(size=(2,))
    assert type(torch.ones_like(x)) is type(x.new_ones(3)) is Watched
    wanted = [torch.zeros, torch.ones, torch.ones_like, torch.Tensor.new_ones]
    assert all(a is b for a, b in zip(seen, wanted, strict=True))


def make(x):
    made = torch.ones(3) + torch.arange(3) + torch.full((3,), 2.0) + torch.tensor([1, 2, 3])
    return x + made + torch.zeros_like(x) + x.new_zeros(3)


@pytest.mark.filterwarnings("ignore:.*constants in the trace", "ignore:.*torch.jit")
def test_factories_script_trace_export_and_compile():
    class Model(torch.nn.Module):
        def forward(self, x):
            return make(x)

    x = torch.zeros(3)
    forms = [
        getattr(torch.jit, "script", compile_whole)(make),
        torch.jit.trace(make, x) if hasattr(torch.jit, "trace") else make,
        pickle.loads(pickle.dumps(torch.fx.symbolic_trace(make))),
        torch.export.export(Model(), (x,)).module(),
        torch.export.export(Model(), (x,), strict=True).module(),
        compile_whole(make),
        torch.compile(make, backend="aot_eager", fullgraph=True),
    ]
    assert [form(x).tolist() for form in forms] == [[4, 6, 8]] * len(forms)
    sized = compile_whole(lambda x: torch.tensor([x.shape[0]]) + torch.zeros(x.shape), dynamic=True)
    assert [sized(torch.ones(n)).tolist() for n in (2, 3)] == [[2] * 2, [3] * 3]


def test_factories_follow_the_default_device():
    with torch.device(DEVICE):
        x = torch.zeros(3)
        assert make(x).tolist() == [4, 6, 8]
        assert compile_whole(lambda: torch.ones(3) * 2)().device.type == DEVICE
        assert torch.nn.Linear(2, 2).weight.device.type == DEVICE
    with torch.device("meta"):
        assert torch.ones(2).is_meta and EARLIER["zeros"](2).is_meta


@pytest.mark.filterwarnings("ignore:.*nested tensors", "ignore:Dynamo does not know")
@torch.no_grad()
def test_a_compiled_encoder_still_zeroes_its_padding():
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, x = torch.nn.TransformerEncoder(layer, 1, mask_check=False).eval(), torch.randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    result = torch.compile(model, backend="eager")(x, src_key_padding_mask=padding)
    assert torch.equal(result, model(x, src_key_padding_mask=padding)) and not result[padding].any()
