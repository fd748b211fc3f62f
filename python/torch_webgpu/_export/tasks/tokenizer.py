"""A model's tokenizer as the tokenizer.json that a page reads, if the player has all its steps."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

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
#: One item of Oniguruma's syntax that the player can translate. JavaScript knows properties only by
#: their exact Unicode names.
_ITEM = re.compile(
    r"""\\[pP]\{\^?
        (?!(Alnum|Blank|Cntrl|Digit|Graph|Print|Punct|Space|Word|XDigit)\}|In[A-Z_])
        ([A-Z][a-z]*(_[A-Z][a-z]+)*|ASCII)\}
    | \\(x\{[0-9a-fA-F]+\}|x[0-9a-fA-F]|u[0-9a-fA-F]{4}|[sdwhSDWHAzZbBnrtfvae]|[^a-zA-Z0-9])
    | \(\?(i[:)]|[:=!>]|<[=!])
    | (?!\[:\^?\w+:\])[^\\]""",
    re.VERBOSE,
)


def encoded(tokenizer: Any) -> bytes:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise NotImplementedError(
            f"A {type(tokenizer).__name__} has no tokenizer.json, which is what a page reads. "
            "Fix: convert it to a fast tokenizer, and save that beside the model."
        )
    document = json.loads(tokenizer.backend_tokenizer.to_str())
    if lacking := next(unsupported(document), None):
        raise NotImplementedError(
            f"The player lacks the tokenizer's {lacking}, so no page could read a text. Fix: call "
            "torch_webgpu.export on the model, and tokenize in the page with another library."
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
    return at == len(pattern)
