"""Writes a tokenizer's chat template for the player: Jinja's syntax tree of it, as JSON."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox
import jinja2.visitor
from jinja2 import nodes

from .._compiler.ir.low_ir import Json
from .template_support import unsupported

_TURNS = [{"role": role, "content": "Hello."} for role in ("user", "assistant", "user")]
#: What the page sends.
_PLAIN_CHATS = (_TURNS[:1], _TURNS)
_FIX = "Fix: save the model to a folder, edit its chat template there, and export that."


class _Generation(jinja2.ext.Extension):
    """transformers' tag for the assistant's part of a chat, which changes no text."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it)

    def parse(self, parser: jinja2.parser.Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def write(path: Path, tokenizer: Any) -> list[str]:
    """For a tokenizer of transformers that has a template. It returns what the user should know,
    and raises `NotImplementedError` if the player could not render a plain chat."""
    if isinstance(named := tokenizer.chat_template, dict) and "default" not in named:
        raise NotImplementedError(
            f"The tokenizer has the chat templates {sorted(named)}, and no default. "
            "Fix: save it with one of them as its chat_template."
        )
    source, special_tokens = tokenizer.get_chat_template(), tokenizer.special_tokens_map
    document, notes = parse(source, special_tokens), []
    lacks = dict.fromkeys(what for _, what in unsupported(_tree(source)))
    try:
        for chat in _PLAIN_CHATS:
            tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
            if lacks:
                _rehearse(source, {**special_tokens, "messages": chat})
    except (NotImplementedError, ImportError):
        raise
    # A template can raise anything. A page of the user's own may send what this one wants.
    except Exception as error:
        notes.append(
            f"The chat template fails on the page's plain messages, in Python too: {error}\n"
            "Fix: have main.js send what it wants, or export a model with another template."
        )
    if lacks:
        notes.append(
            f"The player lacks the chat template's {', '.join(lacks)}. "
            f"A chat that gets there, such as one with tools, will fail. {_FIX}"
        )
    path.write_text(json.dumps(document, separators=(",", ":")), "utf-8")
    return notes


def parse(source: str, special_tokens: Mapping[str, object]) -> Json:
    body = _plain(_tree(source).body)
    return {"version": 1, "special_tokens": dict(special_tokens), "body": body}


def _environment() -> jinja2.Environment:
    """With the settings with which transformers renders a template."""
    return jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )


def _tree(source: str) -> nodes.Template:
    try:
        return _environment().parse(source)
    except jinja2.TemplateSyntaxError as error:
        raise NotImplementedError(
            f"The chat template cannot be parsed, in its line {error.lineno}: {error.message} "
            + _FIX
        ) from None


def _rehearse(source: str, variables: Mapping[str, object]) -> None:
    """Renders with a trap in place of each part that the player lacks."""

    def trap(_: object, what: str) -> NoReturn:
        raise NotImplementedError(f"The player lacks the chat template's {what}. {_FIX}")

    environment, tree = _environment(), _tree(source)
    environment.filters |= {"trap": trap, "tojson": _to_json}
    given = {"tools": None, "documents": None, "add_generation_prompt": True}
    template = environment.from_string(_Trapping(tree).visit(tree), {"strftime_now": time.strftime})
    template.render(given | dict(variables))


def _to_json(value: object, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


class _Trapping(jinja2.visitor.NodeTransformer):
    def __init__(self, tree: nodes.Template) -> None:
        self._lacks = {id(node): what for node, what in unsupported(tree)}

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if (what := self._lacks.get(id(node))) is None:
            return super().generic_visit(node, *args, **kwargs)
        trap = nodes.Filter(nodes.Const(None), "trap", [nodes.Const(what)], [], None, None)
        return trap if isinstance(node, nodes.Expr) else nodes.ExprStmt(trap)


def _plain(value: object) -> Json:
    if isinstance(value, list):
        return list(map(_plain, value))
    if not isinstance(value, nodes.Node):
        return value
    fields = dict(value.iter_fields(exclude=("ctx",)))
    renamed = {"of" if name == "node" else name: _plain(each) for name, each in fields.items()}
    return {"node": type(value).__name__, **renamed}
