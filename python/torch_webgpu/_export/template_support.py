"""Finds the parts of a chat template that the player lacks.

The names are those of the tables in web/template. A test keeps them equal.
"""

import re
from collections.abc import Iterator

from jinja2 import nodes

PLAYED = {
    kind: frozenset(names.split())
    for kind, names in {
        "node": "Add And Assign AssignBlock Break Call Compare Concat CondExpr Const Continue Dict "
        "Div Filter FilterBlock FloorDiv For Getattr Getitem If List Macro Mod Mul Name Neg Not Or "
        "Output Pos Pow Scope Sub TemplateData Test Tuple With",
        "filter": "abs capitalize count d default dictsort first float indent int items join last "
        "length list lower map max min reject rejectattr replace reverse safe select selectattr "
        "sort string sum title tojson trim unique upper",
        "test": "!= < <= == > >= boolean callable defined divisibleby eq equalto even false float "
        "ge gt gteq in integer iterable le lt lteq mapping ne none notin number odd sameas "
        "sequence string true undefined",
        "method": "capitalize count endswith find format get items join keys lower lstrip "
        "removeprefix removesuffix replace rfind rsplit rstrip split splitlines startswith strip "
        "title upper values",
        "function": "dict namespace raise_exception range strftime_now",
        "date format": "%% %-d %A %B %H %M %S %Y %a %b %d %m %y",
    }.items()
}
#: What only the node above gives a meaning.
_PARTS = (nodes.Template, nodes.Helper, nodes.NSRef, nodes.Slice)
#: Any other method fails in Python too. A loop has the last.
_METHODS = {name for kind in (str, list, dict, int, float) for name in dir(kind)} | {"changed"}
#: What Jinja itself defines. Any other name is a variable, which may be undefined.
_NAMES = {"caller", "cycler", "joiner", "kwargs", "lipsum", "self", "varargs"}
#: The filters that take the name of a filter or a test, and its place among their arguments.
_APPLYING = {
    "map": ("filter", 0),
    "select": ("test", 0),
    "reject": ("test", 0),
    "selectattr": ("test", 1),
    "rejectattr": ("test", 1),
}


def unsupported(template: nodes.Template) -> Iterator[tuple[nodes.Node, str]]:
    """Each node that the player cannot run, and what it would need. A name or a format that the
    template computes is not seen."""
    own = {each.name for each in template.find_all(nodes.Name) if each.ctx != "load"}
    own |= {each.name for each in template.find_all(nodes.Macro)}
    for node in template.find_all(nodes.Node):
        for kind, name in _needs(node, _NAMES - own):
            if name not in PLAYED.get(kind, ()):
                yield node, f"{kind} {name} (line {node.lineno})"
                break


def _needs(node: nodes.Node, builtins: set[str]) -> Iterator[tuple[str, str]]:
    if not isinstance(node, _PARTS):
        yield "node", type(node).__name__
    match node:
        case nodes.Filter(name=name, args=args):
            yield "filter", name
            if name in _APPLYING:
                kind, at = _APPLYING[name]
                yield from ((kind, e.value) for e in args[at:][:1] if isinstance(e, nodes.Const))
        case nodes.Test(name=name):
            yield "test", name
        case nodes.Name(name=name) if name in builtins:
            yield "name", name
        case nodes.For(recursive=True):
            yield "recursive", "loop"
        case nodes.Mod(left=nodes.Const(value=str()) | nodes.Concat()):
            yield "formatting with", "%"
        case nodes.Call(node=nodes.Name(name="strftime_now"), args=[nodes.Const(value=str(text))]):
            yield from (("date format", code) for code in re.findall(r"%-?.", text))
        case nodes.Call(node=nodes.Getattr(node=nodes.Const(value=str(text)), attr="format")):
            fields = re.findall(r"\{\{|\}\}|\{\w*\}|(\{[^}]*\})", text)
            yield from (("format", field) for field in fields if field)
        case nodes.Call(node=nodes.Getattr(attr=name)) if name in _METHODS:
            yield "method", name
