"""What `torch_webgpu.export` writes, and what it refuses."""

import collections
import copy
import math

import pytest
import safetensors
import torch
import torch.nn.functional as F
from damage import document
from small_models import Function, integers, of_function
from torch.export import Dim

import torch_webgpu
from support.helpers import assert_close, whole

pytestmark = pytest.mark.slice


def round_trip(path, function, inputs, dims=None, **buffers):
    case = of_function(function, inputs, dims, **buffers)
    model = torch_webgpu.load(case.export(path))
    for call, expected in zip(case.calls, case.expected(), strict=True):
        assert_close(model(**call), expected.contiguous())
    return model


@pytest.mark.parametrize("name", ["cnn", "decoder"])
def test_safetensors_finds_the_weights_by_their_names(exported, name):
    case, path = exported(name)
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["version"] == "3"
        keys = file.keys()
        weights = {key: file.get_tensor(key) for key in keys if not key.startswith("__webgpu__.")}
    state = case.model.state_dict()
    assert all(torch.equal(tensor, state[key]) for key, tensor in weights.items())
    # Left out are an empty cache, the second name of a tied weight, and what no kernel reads.
    left_out = {key.split(".")[-1] for key in state.keys() - weights.keys()}
    assert (
        left_out == {"cnn": {"num_batches_tracked"}, "decoder": {"keys", "values", "weight"}}[name]
    )
    assert len({"words.weight", "head.weight"} & weights.keys()) == 1


def test_a_missing_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match=r"nowhere.*Fix: "):
        torch_webgpu.export(torch.nn.ReLU(), whole(3), path.parent / "nowhere" / "model")


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (
            lambda x: (x * 1j).logcumsumexp(0),
            r"Unsupported FX op: aten\.logcumsumexp.*small_models\.py",
        ),
        (lambda x: x.nonzero(), r"Unsupported FX op: aten\.nonzero"),
        (lambda x: x * x.sum().item(), "needs the host"),
        (lambda x: x.double().exp(), "browser could not run.*float64"),
        (lambda x: x.add_(1), "writes to its input 'x'"),
        (lambda x: copy.deepcopy([x, x[1:]])[1].add_(1), "two views of one tensor"),
    ],
)
def test_what_cannot_run_fails_at_export(path, function, cause):
    with pytest.raises(NotImplementedError, match=f"(?s){cause}.*Fix: "):
        torch_webgpu.export(Function(function), (torch.eye(3),), path)
    assert not list(path.parent.iterdir())


def test_a_deep_copy_has_memory_of_its_own(path):
    def function(x):
        y = x + 1
        y.others = {"square": x * x}
        first, again = copy.deepcopy([y, y])
        first.mul_(3)
        low, high = copy.deepcopy(x.chunk(2))
        return again + y + first.others["square"] + torch.cat([high, low])

    round_trip(path, function, [whole(4)])


def test_a_state_must_own_its_memory(path):
    both = whole(6)
    model = Function(lambda x, a, b: a.add_(x) + b, a=both[:3], b=both[2:5])
    with pytest.raises(NotImplementedError, match="shares its memory"):
        torch_webgpu.export(model, (whole(3),), path)


def test_a_wrong_model_or_example_is_refused(path):
    for model, args in [(abs, (whole(3),)), (torch.nn.ReLU(), 3), (torch.nn.ReLU(), {"y": 1})]:
        with pytest.raises(TypeError, match="Fix: "):
            torch_webgpu.export(model, args, path)


class Nested(torch.nn.Module):
    def forward(self, pair, unused, scale=1.0, *, extra):
        total = pair[0] * scale + pair[1] + extra["bias"]
        return total, [total, pair[0], None, math.inf], {"t": total.t(), "none": total[:0]}


def test_arguments_and_results_nest_as_the_models_do(path):
    same = whole(2, 3)
    example = {"extra": {"bias": whole(3)}, "pair": (same, same), "unused": whole(1), "scale": 2.0}
    torch_webgpu.export(Nested(), example, path)
    model, pair = torch_webgpu.load(path), (whole(2, 3), whole(3, 2).t())
    rest = {"unused": whole(1), "extra": {"bias": whole(3)}, "scale": 2.0}

    actual, expected = model(pair, **rest), Nested()(pair, **rest)

    assert actual[1][2:] == [None, math.inf]
    del actual[1][2:], expected[1][2:]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    manifest = document(path.read_bytes(), "manifest")
    assert [port["name"] for port in manifest["inputs"]] == [
        "pair.0",
        "pair.1",
        "unused",
        "extra.bias",
    ]
    with pytest.raises(ValueError, match=r"'scale' was exported as the constant 2\.0"):
        model(pair, **rest | {"scale": 3.0})
    with pytest.raises(ValueError, match="'pair' is not a tuple with the entries"):
        model(pair[:1], **rest)


def test_a_derived_size_is_solved_for_its_symbol(path):
    dims = {0: 2 * Dim("half", min=2, max=9) + 1}
    model = round_trip(path, lambda x: x[1:].view(-1, 2).sum(1), [whole(7), whole(19)], dims)
    for size, cause in (8, r"takes \[2\*half\+1\]"), (3, "half = 1 is outside"):
        with pytest.raises(ValueError, match=cause):
            model(whole(size))


def test_what_the_trace_assumed_is_checked(path):
    def function(x):
        return x + 1 if x.shape[0] % 3 == 0 else x - 1

    model = round_trip(path, function, [whole(6), whole(3000)], {0: Dim.AUTO})
    with pytest.raises(ValueError, match=r"exported for .*3\) == 0, but x\.shape\[0\] = 7"):
        model(whole(7))


def test_a_named_size_must_hold_over_its_whole_range(path):
    def function(x):
        return x + 1 if x.shape[0] % 3 == 0 else x - 1

    with pytest.raises(Exception, match="Constraints violated"):
        round_trip(path, function, [whole(6)], {0: Dim("n", max=30)})


@pytest.mark.parametrize(
    "function",
    [lambda x: x.select_scatter(x[0] * 2, 0, 3), lambda x: x.select(0, -4) * 2],
    ids=["select_scatter", "select"],
)
def test_a_size_that_an_index_exceeds_is_refused(path, function):
    model = round_trip(path, function, [whole(6, 3), whole(4, 3)], {0: Dim.AUTO})
    with pytest.raises(ValueError, match="Fix:"):
        model(whole(3, 3))


@pytest.mark.parametrize(
    "function",
    [lambda x: x[1] + x, lambda x: x[:2].sum(0), lambda x: x + 1 if x.shape[0] > 1 else x - 1],
    ids=["index", "slice", "branch"],
)
def test_a_size_of_one_is_refused_where_the_trace_does_not_hold(path, function):
    model = round_trip(path, function, [whole(5, 3), whole(2, 3)], {0: Dim("n", max=8)})
    with pytest.raises(ValueError, match="n = 1 is outside"):
        model(whole(1, 3))


def test_a_minimum_of_one_vouches_for_a_branch(path):
    def function(x):
        return x.cumsum(0) if x.shape[0] > 1 else x

    round_trip(path, function, [whole(5), whole(1)], {0: Dim("n", min=1, max=8)})


@pytest.mark.parametrize(
    "function",
    [
        lambda x, total: x * 2 if x.shape[0] > 1 else x * 3,
        lambda x, total: (total.add_(x.sum() if x.shape[0] > 1 else 1), x + 1)[1],
    ],
    ids=["result", "state"],
)
def test_a_minimum_of_one_cannot_vouch_for_a_branch_that_differs(path, function):
    dims = {0: Dim("n", min=1, max=8)}
    model = round_trip(path, function, [torch.zeros(5)], dims, total=torch.zeros(()))
    with pytest.raises(ValueError, match="n = 1 is outside"):
        model(whole(1))


def test_the_model_gets_its_named_tuples(path):
    Pair = collections.namedtuple("Pair", "left right")

    class Model(torch.nn.Module):
        def forward(self, pair):
            return pair.left - pair.right

    pair = Pair(whole(3), whole(3))
    torch_webgpu.export(Model(), (pair,), path)
    assert_close(torch_webgpu.load(path)(pair), Model()(pair))


def test_an_image_may_have_any_size(path):
    def function(x, weight):
        return F.interpolate(F.max_pool2d(F.conv2d(x, weight, padding=1), 2), scale_factor=2)

    # torch 2.11 traces a pooling for the example's remainders only.
    sides = (14, 6) if torch.__version__ < "2.12" else (13, 7)
    inputs = [whole(2, 2, 8, 10), whole(1, 2, *sides)]
    round_trip(path, function, inputs, dict.fromkeys((0, 2, 3), Dim.AUTO), w=whole(3, 2, 3, 3))


def test_sizes_beyond_a_browser_are_a_warning(path):
    with pytest.warns(UserWarning, match="too large for a browser"):
        round_trip(path, lambda x: x[:, None] * x, [whole(5)], {0: Dim("n", max=100_000)})


def test_random_numbers_follow_the_seed(path):
    of_function(lambda x: torch.rand_like(x) - torch.rand_like(x), [whole(64)]).export(path)
    model = torch_webgpu.load(path)

    def draws():
        torch.manual_seed(1)
        return torch.stack([model(whole(64)) for _ in range(2)])

    first = draws()
    assert torch.equal(first, draws())
    assert first.unique().numel() > 120


@pytest.mark.parametrize("name", ["__metadata__", "__webgpu__.plan", "__proto__"])
def test_a_weight_may_have_any_name(path, name):
    class Model(torch.nn.Module):
        def forward(self, x):
            return x * self.get_buffer(name) + self.get_buffer(f"_{name}")

    model = Model()
    for each in name, f"_{name}":
        owner, _, own = each.rpartition(".")
        if owner:
            model.add_module(owner, torch.nn.Module())
        model.get_submodule(owner).register_buffer(own, torch.randn(3))
    x = whole(3)
    torch_webgpu.export(model, (x,), path)
    assert_close(torch_webgpu.load(path)(x), model(x))


def test_integers_are_exact(path):
    case = integers()
    model = torch_webgpu.load(case.export(path))
    for call, expected in zip(case.calls, case.expected(), strict=True):
        torch.testing.assert_close(model(**call), expected, rtol=0, atol=0)
    with pytest.raises(ValueError, match=r"overflows.*n = 9.*Fix: "):
        model(whole(9, dtype=torch.int64))


def test_classes_and_repeats_are_checked(path):
    def function(x):
        return F.one_hot(x, 3).repeat_interleave(x, 0, output_size=3)

    model = round_trip(path, function, [torch.tensor([1, 2, 0])])
    for bad in [3, 0, 0], [2, 2, 0], [1, 1, 0], [2, 2, -1]:
        with pytest.raises(IndexError):
            model(torch.tensor(bad))


def test_a_file_is_deterministic_if_it_was_exported_so(path):
    def function(x):
        return x.new_zeros(2).index_add(0, (x > 0).long(), x)

    racing, x = round_trip(path, function, [whole(9)]), whole(9)
    try:
        torch.use_deterministic_algorithms(True)
        round_trip(path, function, [x])
        with pytest.raises(RuntimeError, match=r"deterministic.*Fix: export"):
            racing(x)
        torch.use_deterministic_algorithms(True, warn_only=True)
        with pytest.warns(UserWarning, match="deterministic"):
            assert_close(racing(x), function(x))
    finally:
        torch.use_deterministic_algorithms(False)
