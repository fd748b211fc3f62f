"""`export` takes methods, exported programs and transformers' wrappers, or says why it cannot."""

import copy
import types

import pytest
import torch
import transformers as hf
from torch import nn
from torch.export import Dim
from transformers.integrations import executorch

import torch_webgpu
from support.decoders import tiny_decoder
from support.helpers import assert_close

# Dynamo says so of the bookkeeping of transformers, when the tests themselves call it.
pytestmark = pytest.mark.filterwarnings("ignore:While compiling, we found certain side effects")


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)
        self.register_buffer("total", torch.ones(3))

    def forward(self, x, mode, *, scale):
        self.total += self.linear(x).sum(0)
        return {"y": self.linear(x) * scale + self.total, mode: x.view(-1, 8).sum(1)}


# torch 2.11's own `load` warns.
@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
@pytest.mark.parametrize("how", ["plain", "strict", "saved"])
def test_an_exported_program(how, path):
    model, scale = Running(), torch.tensor(2.0)
    sizes = {"x": {0: 2 * Dim("pairs", max=8)}, "mode": None, "scale": None}
    example = ((torch.randn(6, 4), "sums"), {"scale": scale})
    program = torch.export.export(model, *example, dynamic_shapes=sizes, strict=how == "strict")
    if how == "saved":
        torch.export.save(program, path.with_suffix(".pt2"))
        program = torch.export.load(path.with_suffix(".pt2"))
    text = str(program)

    torch_webgpu.export(program, path)

    assert str(program) == text
    file = torch_webgpu.load(path)
    for rows in 4, 10:
        x = torch.randn(rows, 4)
        with torch.no_grad():
            expected = model(x, "sums", scale=scale)
        for name, actual in file(x=x, mode="sums", scale=scale).items():
            assert_close(actual, expected[name], terms=64)
    for rows in 5, 18:
        with pytest.raises(ValueError, match="Fix:"):
            file(torch.randn(rows, 4), "sums", scale=scale)


@pytest.mark.slow
@pytest.mark.parametrize("as_program", [False, True])
@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_transformers_wrapper_of_a_decoder(kind, as_program, path):
    model = tiny_decoder(kind, 2)
    model.generation_config = hf.GenerationConfig(use_cache=True, cache_implementation="static")
    wrapper = executorch.TorchExportableModuleForDecoderOnlyLM(model, 1, 16)
    example = {"input_ids": torch.tensor([[1, 2, 3]]), "cache_position": torch.arange(3)}
    count = Dim("count", min=1, max=15)
    sizes = {"input_ids": {1: count}, "cache_position": {0: count}}
    if as_program:
        torch_webgpu.export(wrapper.export(**example, dynamic_shapes=sizes), path)
    else:
        torch_webgpu.export(wrapper.model, example, path, sizes)
        assert not any(each.any() for name, each in wrapper.named_buffers() if "cache" in name)

    file, ids = torch_webgpu.load(path), torch.tensor([[5, 9, 33, 7, 21, 3]])
    places = torch.arange(6).split([4, 1, 1])
    actual = torch.cat([file(input_ids=ids[:, each], cache_position=each) for each in places], 1)
    with torch.no_grad():
        assert_close(actual, model(ids, use_cache=False).logits, terms=48 * 48)


@pytest.mark.slow
def test_transformers_wrappers_of_an_encoder_and_a_decoder(path):
    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 2, "num_layers": 1}
    model = hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=32, **sizes)).eval()
    model.generation_config = hf.GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": 8},
    )
    both = executorch.Seq2SeqLMExportableModule(model, max_cache_length=8).export()
    torch_webgpu.export({"encode": both.exported_encoder, "decode": both.exported_decoder}, path)

    file, source = torch_webgpu.load(path), torch.tensor([[5, 9, 3, 1]])
    ids, hidden = torch.tensor([[0, 7, 4]]), file["encode"](source)
    steps = [file["decode"](ids[:, n, None], hidden, torch.tensor([n])) for n in range(3)]
    reference = [
        both.exported_decoder.module()(ids[:, n, None], hidden, torch.tensor([n])) for n in range(3)
    ]
    with torch.no_grad():
        assert_close(hidden, model.encoder(source)[0], terms=256)
    assert_close(torch.cat(steps), torch.cat(reference).detach(), terms=256)


class Held(nn.Module):
    """It reaches its buffer through another object, as transformers' caches do."""

    def __init__(self, assigns=False):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.cache, self.assigns = types.SimpleNamespace(total=self.total), assigns

    def forward(self, x):
        self.cache.total += x
        if self.assigns:
            self.total = self.total * 2
        return torch.cat([self.cache.total, self.total])


class Converting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("whole", torch.zeros(2, dtype=torch.int32))
        self.register_buffer("rows", torch.zeros(3, 2))

    def forward(self, x):
        old = self.rows + self.whole
        self.whole.copy_(x)
        self.rows.copy_(x)
        return old + self.whole * 0.5 + self.rows.sum()


@pytest.mark.slice
@pytest.mark.parametrize("kind", [Held, Converting])
def test_a_buffer_that_is_held_twice_or_converts_what_it_gets(kind, path):
    model, x = kind(), torch.tensor([1.5, -2.25])
    eager = copy.deepcopy(model)
    torch_webgpu.export(model, (x,), path)
    file = torch_webgpu.load(path)
    for _ in range(2):
        assert torch.equal(file(x), eager(x))
    assert not any(each.any() for each in model.buffers())


class Faulty(nn.Module):
    def __init__(self):
        super().__init__()
        self.note = 1.0
        self.register_buffer("whole", torch.ones(4))
        self.register_buffer("part", self.whole[:2])

    def branch(self, x):
        return x if x.sum() > 0 else -x

    def numpy(self, x):
        return torch.from_numpy(x.numpy())

    def own_error(self, x):
        raise ZeroDivisionError("the model's own")

    def fixes_size(self, x):
        return x + self.whole

    def gives_object(self, x):
        return types.SimpleNamespace(x=x)

    def remember(self, x):
        self.note = 2.0
        return x + 1

    def recall(self, x):
        return x * self.note

    def write_part(self, x):
        self.part.add_(1)


@pytest.mark.no_gpu
def test_refusals_name_their_cause_and_a_fix(path):
    model, x = Faulty(), (torch.ones(4),)
    program = torch.export.export(nn.ReLU(), x)

    def pair(one, other):
        return {"a": one, "b": other}, {"a": x, "b": x}

    for arguments, options, kind, cause in [
        ((model.branch, x), {}, NotImplementedError, r"values in a tensor.*if x.sum\(\) > 0"),
        ((model.numpy, x), {}, RuntimeError, r"cannot trace.*x.numpy\(\)"),
        ((model.gives_object, x), {}, TypeError, "SimpleNamespace"),
        ((model.fixes_size, x), {"dynamic_shapes": ({0: Dim("n")},)}, ValueError, "constant"),
        (pair(model.remember, model.recall), {}, NotImplementedError, "note in a"),
        (pair(model.write_part, model.fixes_size), {}, NotImplementedError, "shares its memory"),
        ((Held(assigns=True), (torch.ones(2),)), {}, NotImplementedError, "holds the old tensor"),
        ((program, x), {}, TypeError, "already has its example"),
        ((program,), {"quantize": "int4"}, TypeError, "no layers left"),
        ((model.recall, x), {"quantize": "int4"}, ValueError, "no linear layer"),
        ((model.recall, x), {"context": 8}, TypeError, "causal LM"),
        ((model.recall,), {}, TypeError, "args is a NoneType"),
        (({"a": model.recall}, x), {}, TypeError, "args does not match"),
        (({"a.b": model.recall}, {"a.b": x}), {}, ValueError, "named 'a.b'"),
        (({}, {}), {}, ValueError, "empty"),
    ]:
        with pytest.raises(kind, match=f"(?s){cause}.*Fix:"):
            torch_webgpu.export(*arguments, path=path, **options)
    with pytest.raises(ZeroDivisionError, match="the model's own"):
        torch_webgpu.export(model.own_error, x, path)
    assert not path.exists()
