"""Builds and serves a page that searches by meaning, with all-MiniLM-L6-v2 in the browser."""

import json
from pathlib import Path

from torch.export import Dim
from transformers import AutoTokenizer

import browser_site
import torch_webgpu
from sentence_similarity import MODEL, SENTENCES, SentenceEncoder, tokenize


def write_model(folder: Path) -> None:
    vocabulary = AutoTokenizer.from_pretrained(MODEL).get_vocab()
    pieces = sorted(vocabulary, key=vocabulary.get)
    (folder / "tokenizer.json").write_text(json.dumps(pieces))

    sizes = {0: Dim("batch", max=16), 1: Dim("tokens", min=2, max=256)}
    example, path = tokenize(list(SENTENCES)), folder / browser_site.MODEL_FILE
    torch_webgpu.export(SentenceEncoder().eval(), example, path, dynamic_shapes=(sizes, sizes))


if __name__ == "__main__":
    browser_site.main("search", __doc__, write_model)
