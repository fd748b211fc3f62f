"""Exports MiniLM, ResNet-18 or GPT-2 to one file, which `torch_webgpu.load` runs."""

import argparse
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim

import classify_image
import generate_text
import sentence_similarity
import torch_webgpu

#: A model, an example call, and the dynamic sizes.
Exportable = tuple[torch.nn.Module, tuple[torch.Tensor, ...], Any]


class Logits(torch.nn.Module):
    """GPT-2's scores for the next token."""

    def __init__(self) -> None:
        super().__init__()
        self.model = generate_text.load_model()

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids, use_cache=False, logits_to_keep=1).logits


def minilm() -> Exportable:
    inputs = sentence_similarity.tokenize(list(sentence_similarity.SENTENCES))
    sizes = {0: Dim("batch", max=16), 1: Dim("tokens", max=256)}
    return sentence_similarity.SentenceEncoder().eval(), inputs, (sizes, sizes)


def resnet18() -> Exportable:
    model = classify_image.load_model()
    return model, (classify_image.preprocess(model, classify_image.draw_clock()),), None


def gpt2() -> Exportable:
    inputs = (generate_text.tokenize(generate_text.PROMPT),)
    return Logits().eval(), inputs, ({1: Dim("tokens", max=1024)},)


MODELS = {build.__name__: build for build in (minilm, resnet18, gpt2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    model, inputs, sizes = MODELS[args.model]()
    torch_webgpu.export(model, inputs, args.path, sizes)
    print(f"{args.path}: {args.path.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
