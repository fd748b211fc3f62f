"""Builds and serves a page that streams text from GPT-2 in the browser."""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.export import Dim
from transformers import AutoTokenizer

import browser_site
import torch_webgpu
from generate_text import MODEL, load_model

#: The most tokens of a prompt and its continuation together.
CONTEXT = 512


class CachedGpt2(torch.nn.Module):
    """Reads tokens from `start` on, and gives the logits of the next. Its KV cache is buffers."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.gpt2, self.heads = model.transformer, model.config.n_head
        shape = (1, self.heads, CONTEXT, model.config.n_embd // self.heads)
        for layer in range(model.config.n_layer):
            self.register_buffer(f"keys_{layer}", torch.zeros(shape, dtype=model.dtype))
            self.register_buffer(f"values_{layer}", torch.zeros(shape, dtype=model.dtype))

    def forward(self, tokens: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
        places = start + torch.arange(tokens.shape[0])
        visible = torch.arange(CONTEXT) <= places[:, None]
        x = self.gpt2.wte(tokens) + self.gpt2.wpe(places)
        for layer, block in enumerate(self.gpt2.h):
            projected = block.attn.c_attn(block.ln_1(x)).unflatten(1, (3, self.heads, -1))
            query, key, value = projected.permute(1, 2, 0, 3).unsqueeze(1)
            keys = self.get_buffer(f"keys_{layer}").index_copy_(2, places, key)
            values = self.get_buffer(f"values_{layer}").index_copy_(2, places, value)
            mixed = F.scaled_dot_product_attention(query, keys, values, visible)
            x = x + block.attn.c_proj(mixed[0].transpose(0, 1).flatten(1))
            x = x + block.mlp(block.ln_2(x))
        return F.linear(self.gpt2.ln_f(x[-1]).float(), self.gpt2.wte.weight.float())


def export(model: torch.nn.Module, path: Path) -> None:
    example = (torch.arange(5), torch.tensor(0))
    sizes = ({0: Dim("tokens", max=CONTEXT)}, None)
    torch_webgpu.export(CachedGpt2(model).eval(), example, path, dynamic_shapes=sizes)


def write_model(folder: Path) -> None:
    pairs = json.loads(AutoTokenizer.from_pretrained(MODEL).backend_tokenizer.to_str())["model"]
    tokenizer = {
        "pieces": sorted(pairs["vocab"], key=pairs["vocab"].get),
        "merges": pairs["merges"],
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    # float16 halves the download.
    export(load_model().half(), folder / browser_site.MODEL_FILE)


if __name__ == "__main__":
    browser_site.main("generate", __doc__, write_model)
