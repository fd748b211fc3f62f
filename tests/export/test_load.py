"""`torch_webgpu.load` gives eager's results, and names the cause of a bad file or call."""

import golden
import pytest
import torch
from damage import BAD_SHAPES, DAMAGES, with_document
from outcomes import assert_matches

import torch_webgpu
from support.helpers import counted
from support.processes import run_fresh_python


@pytest.mark.parametrize(
    "name", ["transformer", "cnn", "decoder", "families", "half", "factorizations"]
)
@pytest.mark.sweep(2)
def test_matches_eager(exported, name):
    case, path = exported(name)
    model = torch_webgpu.load(path)
    for call, expected in zip(case.calls, case.expected(), strict=True):
        with counted() as rise:
            actual = model(**call)
        assert type(actual) is type(expected)
        assert_matches(actual, expected, name)
        assert rise["dispatches"] > 0
        # Weights and the KV cache stay on the GPU.
        assert rise["bytes_uploaded"] <= sum(tensor.nbytes for tensor in call.values())


def test_the_golden_file_runs_and_resets():
    model, other = torch_webgpu.load(golden.PATH), torch_webgpu.load(golden.PATH)
    for _ in range(2):
        other(**golden.CALLS[0])
        assert_matches([model(**call) for call in golden.CALLS], golden.expected(), "golden")
        model.reset()


def test_a_fresh_process_imports_no_dynamo():
    script = f"""
        import sys, torch, torch_webgpu
        print(torch_webgpu.load({str(golden.PATH)!r})(torch.tensor([1, 2]))["count"].item())
        print([name for name in sys.modules if name.startswith(("torch._dynamo", "sympy"))])
    """
    result = run_fresh_python("-c", script)
    assert result.stdout.split() == ["4", "[]"], result.stderr


def test_the_wgsl_in_a_file_is_never_run(tmp_path):
    def spoil(plan):
        for shader in plan["shaders"]:
            shader["wgsl"] = "not WGSL"

    (path := tmp_path / "model").write_bytes(with_document("plan", spoil)(golden.PATH.read_bytes()))
    assert_matches(torch_webgpu.load(path)(**golden.CALLS[0]), golden.expected()[0], "golden")


def _enlarge_states(low_ir):
    for buffer in low_ir["buffers"]:
        buffer["len"] = 2**40 if buffer["role"] == "state" else buffer["len"]


def _write_to_weights(low_ir):
    for buffer in low_ir["buffers"]:
        buffer["role"] = buffer["role"].replace("state", "weight")


_NATIVE_DAMAGES = {
    "huge state": (with_document("low_ir", _enlarge_states), "", "has a bad length"),
    "invalid Low IR": (with_document("low_ir", _write_to_weights), "", "writes to an input or a"),
    "bad nesting": (with_document("manifest", lambda m: m.update(results=3)), "", "misdescribes"),
}


@pytest.mark.parametrize("name", DAMAGES | _NATIVE_DAMAGES)
@pytest.mark.slice
def test_a_bad_file_is_refused(exported, tmp_path, name):
    damage, _, cause = (DAMAGES | _NATIVE_DAMAGES)[name]
    (path := tmp_path / "bad").write_bytes(damage(exported("decoder")[1].read_bytes()))
    with counted() as rise, pytest.raises(ValueError, match=f"{cause}.*Fix: "):
        torch_webgpu.load(path)
    # Only these two come to light after the first upload.
    assert rise["bytes_uploaded"] == 0 or name in ("bit in a weight", "bad nesting")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.safetensors.*Fix: "):
        torch_webgpu.load(tmp_path / "absent.safetensors")


@pytest.mark.parametrize("name", BAD_SHAPES)
@pytest.mark.slice
def test_a_bad_shape_is_refused(exported, name):
    shapes, cause = BAD_SHAPES[name]
    model = torch_webgpu.load(exported("transformer")[1])
    with pytest.raises(ValueError, match=f"{cause}.*Fix: "):
        model(torch.zeros(shapes["ids"]).long(), torch.zeros(shapes["padding"]).bool())


def test_a_bad_call_is_refused_and_leaves_the_model_usable():
    model, ids = torch_webgpu.load(golden.PATH), torch.tensor([1, 2])
    for error, cause, call in [
        (TypeError, "no input named 'idz'", lambda: model(idz=ids)),
        (TypeError, "'ids' is missing", model),
        (TypeError, "'ids' is given twice", lambda: model(ids, ids=ids)),
        (TypeError, "got 2 inputs", lambda: model(ids, ids)),
        (TypeError, "'ids' is a list", lambda: model([1, 2])),
        (ValueError, "dtype int32, and the model takes int64", lambda: model(ids.int())),
        (ValueError, "dtype torch.complex64", lambda: model(ids.cfloat())),
        (ValueError, "not a dense tensor", lambda: model(ids.to("meta"))),
        (IndexError, "out of range", lambda: model(ids + 3)),
    ]:
        with pytest.raises(error, match=f"{cause}.*Fix: "):
            call()
    model.reset()
    strided = golden.CALLS[0]["ids"].repeat_interleave(2)[::2]
    assert_matches(model(strided), golden.expected()[0], "golden")


class Table(torch.nn.Module):
    """A weight and a state of several blocks, which end inside a word."""

    def __init__(self):
        super().__init__()
        for name in "weight", "state":
            self.register_buffer(name, torch.randint(99, (5 * 2**19 + 3,), dtype=torch.uint8))

    def forward(self, x):
        return self.state.add_(x) ^ self.weight


def test_a_large_tensor_arrives_whole_and_is_checked_to_its_end(tmp_path):
    model, x, path = Table(), torch.ones(1, dtype=torch.uint8), tmp_path / "model"
    expected = (model.state + x) ^ model.weight
    torch_webgpu.export(model, (x,), path)
    loaded = torch_webgpu.load(path)
    for _ in range(2):
        assert torch.equal(loaded(x), expected)
        loaded.reset()
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    with pytest.raises(ValueError, match="checksum"):
        torch_webgpu.load(path)
