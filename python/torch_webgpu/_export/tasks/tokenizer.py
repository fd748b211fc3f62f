"""A model's tokenizer as the tokenizer.json that a page reads, if the player has all its steps."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

import transformers

from . import hub

#: For each stage: the field that lists the steps of a `Sequence`, and the types that are played.
STAGES = {
    "model": ("", "BPE Unigram WordLevel WordPiece"),
    "normalizer": (
        "normalizers",
        "BertNormalizer ByteLevel Lowercase NFC NFD NFKC NFKD Nmt Precompiled Prepend Replace "
        "Strip StripAccents",
    ),
    "pre_tokenizer": (
        "pretokenizers",
        "BertPreTokenizer ByteLevel CharDelimiterSplit Digits FixedLength Metaspace Punctuation "
        "Split Whitespace WhitespaceSplit",
    ),
    "post_processor": (
        "processors",
        "BertProcessing ByteLevel RobertaProcessing TemplateProcessing",
    ),
    "decoder": (
        "decoders",
        "BPEDecoder ByteFallback ByteLevel Fuse Metaspace Replace Strip WordPiece",
    ),
}
_OWN_TOKENIZING = (
    "call torch_webgpu.export on the model, and tokenize in the page with another library"
)
#: One item of Oniguruma's syntax that the player can translate. JavaScript knows properties only by
#: their exact Unicode names.
_ITEM = re.compile(
    r"""\\[pP]\{\^?
        (?!(Alnum|Ascii|Blank|Cntrl|Digit|Graph|Hyphen|Newline|Print|Punct|Space|Whitespace|Word
            |X[Dd]igit)\}|In[A-Z_]|Other_(?!Letter|Number|Punctuation|Symbol))
        ([A-Z][a-z]*(_[A-Z][a-z]+)*|ASCII)\}
    | \\(x\{[0-9a-fA-F]+\}|x[0-9a-fA-F]|u[0-9a-fA-F]{4}|[sdwhSDWHAzZbBnrtfvae]|[^a-zA-Z0-9])
    | \(\?(i[:)]|[:=!>]|<[=!])
    | (?!\[:\^?\w+:\])[^\\]""",
    re.VERBOSE,
)


def load_tokenizer(source: str, model: Any) -> Any:
    tokenizer = hub.load(transformers.AutoTokenizer, source)
    if not isinstance(tokenizer.model_max_length, int | float):
        raise ValueError(
            f"model_max_length is {tokenizer.model_max_length!r} in tokenizer_config.json of "
            f"{source}. Fix: write a number there, without quotes."
        )
    vocabulary, fix = tokenizer.get_vocab(), "Fix: save the model's own tokenizer beside it."
    # Where the files are missing, transformers makes one up, with at most a token for a space.
    if len(vocabulary.keys() - tokenizer.all_special_tokens) <= 1:
        raise ValueError(f"{source} has no tokenizer, or one with no vocabulary. {fix}")
    # A model may lack an added token that no text needs, such as one for images.
    plain = vocabulary.keys() - tokenizer.get_added_vocab()
    needed = max(map(vocabulary.get, plain), default=0) + 1
    if needed > (known := getattr(model.config.get_text_config(), "vocab_size", needed)):
        raise ValueError(f"The tokenizer has {needed} tokens, and the model only {known}. {fix}")
    return tokenizer


def encoded(tokenizer: Any) -> bytes:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise NotImplementedError(
            f"A {type(tokenizer).__name__} has no tokenizer.json, which is what a page reads. "
            "Fix: convert it to a fast tokenizer, and save that beside the model."
        )
    # A step that is written in Python cannot be saved.
    with hub.explaining(f"A {type(tokenizer).__name__} has no tokenizer.json", _OWN_TOKENIZING):
        document = json.loads(tokenizer.backend_tokenizer.to_str())
    if lacking := next(unsupported(document), None):
        raise NotImplementedError(
            f"The player lacks the tokenizer's {lacking}, so no page could read a text. "
            f"Fix: {_OWN_TOKENIZING}."
        )
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def unsupported(document: dict[str, Any]) -> Iterator[str]:
    """Each part of it that the player lacks."""
    for stage, (listed, kinds) in STAGES.items():
        steps = [document[stage]] if document.get(stage) else []
        for step in steps:
            pattern = step.get("pattern", {}).get("Regex", "")
            if step["type"] == "Sequence":
                steps += step[listed]
            elif step["type"] not in kinds.split():
                yield f"{stage.replace('_', '-')} {step['type']}"
            elif not _is_translatable(pattern):
                yield f"pattern {pattern!r}"


def _is_translatable(pattern: str) -> bool:
    at = depth = 0
    while item := _ITEM.match(pattern, at):
        at = item.end()
        depth = max(depth + (item[0] == "[") - (item[0] == "]"), 0)
        # In brackets, these characters stand for themselves.
        if item[0] == "(" and not depth and pattern.startswith("?", at):
            return False
        if depth and item[0] in (r"\A", r"\z", r"\Z", r"\b", r"\B"):
            return False
    return at == len(pattern)
