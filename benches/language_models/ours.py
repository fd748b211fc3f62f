"""Times `torch_webgpu.generate`."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as hf

import torch_webgpu
from torch_webgpu._profiling import profile

from .rows import Row

DTYPES = {"F16": torch.float16, "BF16": torch.bfloat16}
SAMPLING = {"do_sample": True, "temperature": 0.8, "top_k": 50, "top_p": 0.95}


def build(row: Row, file: Path) -> Any:
    """Quantized weights come from the peer's file. Others are drawn on the GPU, which is faster."""
    torch_webgpu.enable_device()
    if row.weights not in DTYPES:
        options = {"gguf_file": file.name, "device_map": "webgpu", "dtype": torch.float16}
        return hf.AutoModelForCausalLM.from_pretrained(file.parent, **options)
    shape = row.shape
    experts = {"num_experts": shape.experts, "num_experts_per_tok": shape.chosen_experts}
    config = hf.AutoConfig.for_model(
        shape.architecture,
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=shape.inner,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        vocab_size=shape.vocabulary,
        tie_word_embeddings=shape.is_tied,
        max_position_embeddings=16_384,
        **(experts if shape.experts else {}),
    )
    with torch.device("webgpu"):
        return hf.AutoModelForCausalLM.from_config(config, dtype=DTYPES[row.weights]).eval()


class _Clock:
    """A streamer that notes when the prompt and each token arrive."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


class Ours:
    def __init__(self, row: Row, file: Path) -> None:
        """This compiles every kind of work."""
        self.row, self.model = row, build(row, file)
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
