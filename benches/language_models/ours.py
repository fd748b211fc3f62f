"""Times `torch_webgpu.generate`."""

import functools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import gguf
import torch
import transformers as hf

import torch_webgpu
from torch_webgpu._packed import int4
from torch_webgpu._packed.formats import format_named
from torch_webgpu._profiling import profile
from torch_webgpu.packed import PackedEmbedding, PackedLinear

from . import files
from .rows import Row

DTYPES = {"F16": torch.float16, "BF16": torch.bfloat16}
DISTINCT_ROWS = 256
SAMPLING = {"do_sample": True, "temperature": 0.8, "top_k": 50, "top_p": 0.95}


def build(row: Row) -> Any:
    """With the shapes and types of the peer's file. Making the weights on the GPU saves minutes."""
    torch_webgpu.enable_device()
    shape = row.shape
    config = hf.AutoConfig.for_model(
        shape.architecture,
        tie_word_embeddings=shape.is_tied,
        max_position_embeddings=16_384,
        **shape.sizes(),
    )
    with torch.device("webgpu" if row.weights in DTYPES else "meta"):
        dtype = DTYPES.get(row.weights, torch.float16)
        model = hf.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    if row.weights not in DTYPES:
        _fill_with_packed_weights(model, row)
    return model


def _fill_with_packed_weights(model: Any, row: Row) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, row.shape.layers)
    kinds = {name: kind for name, _, kind in files.tensors_of(row)}
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding):
            (rows, columns), kind = module.weight.shape, kinds[f"{names.get_name(name)}.weight"]
            packed = PackedLinear if isinstance(module, torch.nn.Linear) else PackedEmbedding
            format = row.format or kind.name
            words = _random_words(format, columns).repeat(-(-rows // DISTINCT_ROWS), 1)[:rows]
            model.set_submodule(name, packed(words, format, columns, dtype=torch.float16))
        elif hasattr(module, "weight"):
            module.weight = torch.nn.Parameter(torch.ones_like(module.weight, device="webgpu"))
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).to("webgpu")


@functools.cache
def _random_words(format: str, columns: int) -> torch.Tensor:
    if format.startswith("int4"):
        # This is what a weight of torchao's becomes on the device.
        codes = torch.randint(-7, 8, (DISTINCT_ROWS, columns), dtype=torch.int8)
        scales = torch.full((DISTINCT_ROWS, columns // format_named(format).block), 0.005).half()
        return int4.words_of(codes, scales, torch.zeros_like(scales, dtype=torch.int8)).to("webgpu")
    blocks = files.random_bytes((DISTINCT_ROWS, columns), gguf.GGMLQuantizationType[format])
    return PackedLinear.from_gguf(torch.from_numpy(blocks), format).words.data.to("webgpu")


class _Clock:
    """A streamer that notes when the prompt and each token arrive."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


class Ours:
    def __init__(self, row: Row) -> None:
        """This compiles every kind of work."""
        self.row, self.model = row, build(row)
        #: The seconds in which each call checked its arguments and the model.
        self.setups: list[float] = []
        self.works: dict[str, Callable[[], float]] = {
            "decode": lambda: self._rate(row.context or 1, row.new_tokens),
            "sample": lambda: self._rate(row.context or 1, row.new_tokens, **SAMPLING),
        }
        if "prefill" in row.targets:
            self.works["prefill"] = lambda: self._rate(row.prompt, 1)
        torch.webgpu.synchronize()
        began = time.perf_counter()
        self._generate(32, 2)
        self.first_call = time.perf_counter() - began
        for work in self.works.values():
            work()

    def measure(self, repeats: int) -> dict[str, float]:
        """The median tokens a second, for each kind of work, after one more run as a warm-up."""
        rates = {name: [work() for _ in range(repeats + 1)] for name, work in self.works.items()}
        return {name: statistics.median(each[1:]) for name, each in rates.items()}

    def profile(self) -> str:
        """The GPU's time by kernel, for a prompt and then one sampled step."""
        length = self.row.context or self.row.prompt
        groups: dict[tuple[str, str, int], list[float]] = defaultdict(list)
        for each in profile(lambda: self._generate(length, 2, **SAMPLING), repeats=3):
            groups[each.kernel[-70:], each.schedule, each.bytes].append(each.seconds * 1e6)
        return "\n".join(
            f"{len(times):4} x {statistics.mean(times):8.1f} µs {size / 1e6:8.2f} MB  {ops} [{how}]"
            for (ops, how, size), times in groups.items()
        )

    def _generate(self, length: int, count: int, **options: Any) -> list[float]:
        """The times at which the model gets the prompt, of each token, and of the return."""
        prompt, clock = torch.randint(self.row.shape.vocabulary, (1, length)).to("webgpu"), _Clock()
        options |= {"max_new_tokens": count, "eos_token_id": None, "pad_token_id": None}
        began = time.perf_counter()
        torch_webgpu.generate(self.model, prompt, streamer=clock, **options)
        assert len(clock.times) == count + 1
        self.setups.append(clock.times[0] - began)
        return [*clock.times, time.perf_counter()]

    def _rate(self, length: int, count: int, **options: Any) -> float:
        """As in `llama-bench`, neither the call's setup nor the filling of a context counts."""
        times = self._generate(length, count, **options)
        if self.row.context:
            return (count - 1) / (times[-1] - times[1])
        return max(length, count) / (times[-1] - times[0])
