"""Writes a tokenizer's chat template for the player: Jinja's syntax tree of it, as JSON."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import jinja2.ext
import jinja2.parser
from jinja2 import nodes

from .._compiler.ir.low_ir import Json


class _Generation(jinja2.ext.Extension):
    """transformers' tag for the assistant's part of a chat, which changes no text."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it)

    def parse(self, parser: jinja2.parser.Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def write(path: Path, tokenizer: Any) -> None:
    """For a tokenizer of transformers. If it has no template, `path` is removed."""
    if not tokenizer.chat_template:
        path.unlink(missing_ok=True)
        return
    document = parse(tokenizer.get_chat_template(), tokenizer.special_tokens_map)
    path.write_text(json.dumps(document, separators=(",", ":")), "utf-8")


def parse(source: str, special_tokens: Mapping[str, object]) -> Json:
    # The settings with which transformers renders it.
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    try:
        body = environment.parse(source).body
    except jinja2.TemplateSyntaxError as error:
        raise NotImplementedError(
            f"The chat template cannot be parsed, in its line {error.lineno}: {error.message} "
            "Fix: save the tokenizer with another chat_template, or with none."
        ) from None
    return {"version": 1, "special_tokens": dict(special_tokens), "body": _plain(body)}


def _plain(value: object) -> Json:
    if isinstance(value, list):
        return list(map(_plain, value))
    if not isinstance(value, nodes.Node):
        return value
    fields = dict(value.iter_fields(exclude=("ctx",)))
    renamed = {"of" if name == "node" else name: _plain(each) for name, each in fields.items()}
    return {"node": type(value).__name__, **renamed}
