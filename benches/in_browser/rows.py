"""The models, with random weights, and how each is exported, checked and timed natively."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from torch.export import Dim

import torch_webgpu
from language_models.rows import QWEN, Shape
from torch_webgpu._export.shards import SHARD_BYTES
from torch_webgpu._export.tasks.embeddings import Embedder
from torch_webgpu._export.tasks.images import Classifier
from torch_webgpu._export.tasks.language import LanguageModel
from torch_webgpu._export.writing import write
from torch_webgpu._packed.formats import FORMATS
from torch_webgpu._packed.quantizing import words_of
from torch_webgpu.packed import PackedEmbedding, PackedLinear

LLAMA_1B = Shape("llama", 16, 2048, 8192, 32, 8, 128_256, is_tied=True)
_SMALL = {"layers": 1, "width": 64, "inner": 64, "heads": 2, "key_heads": 2, "vocabulary": 1024}
_DISTINCT_ROWS = 251
_CONTEXT, _DECODING = 2048, ("decode", "greedy", "logits")


@dataclass
class Decoding:
    name: str
    shape: Shape
    is_small: bool = False

    def export(self, path: Path) -> dict[str, Any]:
        """Without `prefill`, which takes longest to export. A new file first chooses token 0."""
        model, ids = self._build(), torch.zeros(1, 1).long()
        entry_points = LanguageModel(model, _CONTEXT).entry_points()
        write({each: entry_points[each] for each in _DECODING}, path, SHARD_BYTES)
        model.apply(_computing_distinct_rows)
        ids = torch.cat([ids, model(ids, use_cache=False).logits.argmax(-1)], 1)
        return {
            "config": {"context": _CONTEXT, "stop_tokens": [], "sampling": {}},
            "logits": model(ids, use_cache=False).logits[0, -1, :1024].tolist(),
        }

    def open(self, _: Path, exported: dict[str, Any]) -> list[float]:
        """It returns the result to expect: the CPU's logits after two tokens."""
        torch_webgpu.enable_device()
        self._model = self._build().to("webgpu")
        self._prompt = torch.zeros(1, 1).long().to("webgpu")
        return list(exported["logits"])

    def seconds(self, tokens: int) -> float:
        self._times: list[float] = []
        options = {"max_new_tokens": tokens, "eos_token_id": None, "pad_token_id": None}
        torch_webgpu.generate(self._model, self._prompt, streamer=self, **options)
        return (self._times[-1] - self._times[1]) / (tokens - 1)

    def put(self, _: torch.Tensor) -> None:
        self._times.append(time.perf_counter())

    def end(self) -> None:
        pass

    def _build(self) -> Any:
        shape = replace(self.shape, **_SMALL) if self.is_small else self.shape
        config = hf.AutoConfig.for_model(shape.architecture, **shape.sizes())
        with torch.device("meta"):
            model = hf.AutoModelForCausalLM.from_config(config).eval()
        for name, module in list(model.named_modules()):
            if isinstance(module, torch.nn.Linear | torch.nn.Embedding):
                model.set_submodule(name, _packed(module))
            elif hasattr(module, "weight"):
                module.weight = torch.nn.Parameter(torch.ones(module.weight.shape))
        model.lm_head.words = model.model.embed_tokens.words
        model.model.rotary_emb = type(model.model.rotary_emb)(config)
        return model


def _packed(module: Any) -> torch.nn.Module:
    """Rounding a few rows, and repeating them, saves a minute."""
    rows, columns = module.weight.shape
    words = words_of(torch.randn(_DISTINCT_ROWS, columns) * 0.02, FORMATS["Q4_0"])
    words = words[torch.arange(rows) % _DISTINCT_ROWS]
    if isinstance(module, torch.nn.Embedding):
        return PackedEmbedding(words, "Q4_0", columns, dtype=torch.float32)
    bias = None if module.bias is None else torch.zeros(rows)
    return PackedLinear(words, "Q4_0", columns, bias, torch.float32)


def _computing_distinct_rows(layer: Any) -> None:
    """The layer's results stay the same, and the CPU need not unpack a billion weights for them."""
    if isinstance(layer, PackedLinear):
        rows = torch.arange(len(layer.words)) % _DISTINCT_ROWS
        for name, whole in list(layer.named_parameters()):
            setattr(layer, name, torch.nn.Parameter(whole[:_DISTINCT_ROWS], requires_grad=False))
        layer.register_forward_hook(lambda _, __, result: result[..., rows])


@dataclass
class Encoding:
    name: str
    model: str
    batch: int
    is_small: bool = False

    def export(self, path: Path) -> dict[str, Any]:
        """With the dynamic sizes of a site. It returns what the page's `prepare` takes."""
        sizes = {0: Dim("batch", min=1, max=16)}
        if self.model == "minilm":
            layers = {"num_hidden_layers": 1 if self.is_small else 6, "num_attention_heads": 12}
            width = 24 if self.is_small else 384
            config = hf.BertConfig(hidden_size=width, intermediate_size=4 * width, **layers)
            method = Embedder(hf.BertModel(config), "mean", True).eval().embed
            ids = torch.randint(1000, (16, 128)).int()
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
            sizes[1] = Dim("tokens", min=2, max=256)
        else:
            small = {"depths": [1], "hidden_sizes": [16], "embedding_size": 8}
            config = hf.ResNetConfig(num_labels=1000, **(small if self.is_small else {}))
            model = hf.ResNetForImageClassification(config)
            # Random weights give logits so large that a softmax would hide all but one.
            model.classifier[1].weight.data *= 0.01
            method = Classifier(model, torch.eye(4)[:, 1:]).eval().classify
            side = 32 if self.is_small else 224
            inputs = {"pixels": torch.randint(256, (16, side, side, 4)).byte()}
        dims = (sizes,) * len(inputs)
        torch_webgpu.export(method, tuple(inputs.values()), path, dims, shard_bytes=SHARD_BYTES)
        described = []
        for name, whole in inputs.items():
            (each := whole[: self.batch].numpy()).tofile(path.with_name(name))
            described.append({"name": name, "dtype": each.dtype.name, "shape": each.shape})
        return {"inputs": described}

    def open(self, path: Path, exported: dict[str, Any]) -> list[float]:
        self._file, self._inputs = torch_webgpu.load(path), []
        for each in exported["inputs"]:
            elements = np.fromfile(path.with_name(each["name"]), each["dtype"])
            self._inputs.append(torch.tensor(elements).view(each["shape"]))
        [output] = self._file(*self._inputs).values()
        return list(output.flatten().tolist())

    def seconds(self, _: int) -> float:
        start = time.perf_counter()
        for _ in range(5):
            self._file(*self._inputs)
        return (time.perf_counter() - start) / 5


ROWS: list[Decoding | Encoding] = [
    Decoding("decode-0.5b-int4", QWEN),
    Decoding("decode-1b-int4", LLAMA_1B),
    *(Encoding(f"{m}-b{batch}", m, batch) for m in ("minilm", "resnet50") for batch in (1, 16)),
]


def named(name: str, is_small: bool) -> Decoding | Encoding:
    return next(replace(row, is_small=is_small) for row in ROWS if row.name == name)


def export_large(path: Path, megabytes: int) -> None:
    """Eight tables of distinct weights, for the time and memory of a load."""

    class Tables(torch.nn.ModuleList):
        def forward(self, ids: torch.Tensor) -> torch.Tensor:
            return torch.stack([table(ids) for table in self]).sum(0)

    rows = megabytes * 10**6 // (8 * 4 * 1000)
    tables = Tables(torch.nn.Embedding.from_pretrained(torch.rand(rows, 1000)) for _ in range(8))
    torch_webgpu.export(tables, (torch.arange(2),), path, shard_bytes=SHARD_BYTES)
